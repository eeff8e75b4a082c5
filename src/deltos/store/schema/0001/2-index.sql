-- Everything here is derived from the records, and can be deleted and rebuilt.

-- A space is one audience in one workspace: the unit by which a search is filtered.
CREATE TABLE spaces (
    id        INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    audience  TEXT NOT NULL,
    entries   INTEGER NOT NULL DEFAULT 0,
    length    INTEGER NOT NULL DEFAULT 0,
    UNIQUE (workspace, audience)
);

CREATE TABLE speakers (
    space  INTEGER NOT NULL,
    handle TEXT NOT NULL,
    PRIMARY KEY (space, handle)
) WITHOUT ROWID;

CREATE TABLE entries (
    id        INTEGER PRIMARY KEY,  -- that of the version
    space     INTEGER NOT NULL,
    kind      TEXT NOT NULL,
    who       TEXT NOT NULL,        -- a message's author, anything else's subject
    session   TEXT,
    position  INTEGER,              -- of a message in its session
    at        INTEGER NOT NULL,
    first_day INTEGER,              -- the period that the text names, as day ordinals
    last_day  INTEGER,
    traits    INTEGER NOT NULL,
    length    INTEGER NOT NULL,
    terms     TEXT NOT NULL,        -- those of its statements, then those of its questions
    stated    INTEGER NOT NULL      -- the offset in `terms` at which the questions start
);
CREATE INDEX entries_by_position ON entries (session, position) WHERE position IS NOT NULL;
CREATE INDEX entries_by_time ON entries (space, at);

-- The assistant says far more than people do, and less that matters. Its postings (trait 256) are
-- kept in a range of their own, from 2^40 up, so that a search can give each voice its own budget.
CREATE VIEW posted AS SELECT id, id + ((traits & 256) << 32) AS key, terms FROM entries ORDER BY 2;

-- Terms are made in Python, so FTS5 has only to split at spaces and keep the postings.
CREATE VIRTUAL TABLE postings USING fts5 (
    terms, content = posted, content_rowid = key, detail = none, columnsize = 0,
    tokenize = "ascii tokenchars '$#+-./:@_'"
);

CREATE TABLE vocabulary (term TEXT PRIMARY KEY, entries INTEGER NOT NULL) WITHOUT ROWID;

-- Meaning: a signed byte a dimension for each passage and each telling sentence, and for a
-- first, rough scan, a bit a dimension for each passage.
CREATE TABLE vectors (entry INTEGER PRIMARY KEY, passages BLOB NOT NULL, sentences BLOB NOT NULL);

CREATE TABLE sketches (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    entry INTEGER NOT NULL UNIQUE,
    space INTEGER NOT NULL,
    bits  BLOB NOT NULL
);

CREATE TABLE term_vectors (term TEXT NOT NULL UNIQUE, vector BLOB NOT NULL);

CREATE TABLE unembedded (entry INTEGER PRIMARY KEY);
