-- What curation keeps between calls. It is local, and holds ids and refs, never text.

CREATE TABLE packets (
    id      TEXT PRIMARY KEY,
    kind    TEXT NOT NULL,
    viewer  TEXT NOT NULL,
    issued  INTEGER NOT NULL,
    shown   TEXT NOT NULL,  -- JSON
    applied TEXT            -- a keyed hash of the patch that answered it
) WITHOUT ROWID;
CREATE INDEX packets_by_age ON packets (issued);

-- Changes that wait for the owner

CREATE TABLE held_revisions (
    id     TEXT PRIMARY KEY,
    at     INTEGER NOT NULL,
    reason TEXT NOT NULL,
    body   TEXT NOT NULL  -- JSON
) WITHOUT ROWID;

CREATE TABLE questions (
    id       TEXT PRIMARY KEY,
    at       INTEGER NOT NULL,
    alias    TEXT NOT NULL,  -- an alias, or the id of a peer
    target   TEXT NOT NULL,  -- whom it may mean; empty if there is no guess
    answered INTEGER NOT NULL,
    UNIQUE (alias, target)
) WITHOUT ROWID;

-- How far maintenance has come

CREATE TABLE reflections (
    session TEXT PRIMARY KEY,
    through INTEGER NOT NULL  -- messages up to this id have been reflected on
) WITHOUT ROWID;

CREATE TABLE marks (
    topic TEXT NOT NULL,
    key   TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (topic, key)
) WITHOUT ROWID;
