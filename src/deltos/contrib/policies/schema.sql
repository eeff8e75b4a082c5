-- Rows are only ever added. They hold refs, and never the text of a record or a question.

CREATE TABLE policies (
    id       TEXT PRIMARY KEY,  -- the SHA-256 of the document
    document TEXT NOT NULL
);

CREATE TABLE runs (
    id       INTEGER PRIMARY KEY,
    policy   TEXT NOT NULL,
    document TEXT NOT NULL
);
CREATE INDEX runs_by_policy ON runs (policy);

CREATE TABLE amendments (
    id      INTEGER PRIMARY KEY,
    run     INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    side    TEXT,     -- the side that was relabelled; NULL where the run was withdrawn
    success INTEGER
);
CREATE INDEX amendments_by_run ON amendments (run);

CREATE TABLE moves (
    policy     TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    state      TEXT NOT NULL,
    at         INTEGER NOT NULL,
    automatic  INTEGER NOT NULL,
    reason     TEXT,
    assessment TEXT,
    PRIMARY KEY (policy, seq)
) WITHOUT ROWID;

-- The runs that an assessment linked.
CREATE TABLE links (
    policy     TEXT NOT NULL,
    seq        INTEGER NOT NULL,
    run        INTEGER NOT NULL,
    observed   INTEGER NOT NULL,
    amendments INTEGER NOT NULL,  -- how many the run had then
    PRIMARY KEY (policy, seq, run)
) WITHOUT ROWID;
