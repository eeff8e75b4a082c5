-- For each message of which only a part was forgotten, the cut that the ledger names.
CREATE TABLE cuts (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    cut       TEXT NOT NULL,  -- JSON: the spans, and the length of the whole text
    PRIMARY KEY (workspace, name)
) WITHOUT ROWID;

-- Forgotten words that a conversation's model may still have in its prompt. It holds no text.
CREATE TABLE guarded_words (
    session TEXT NOT NULL,
    subject TEXT,
    terms   TEXT NOT NULL,  -- JSON: the weight of each topic term, by its keyed hash
    version TEXT,           -- with start and stop, where the words are, unless they were erased
    start   INTEGER NOT NULL,
    stop    INTEGER NOT NULL,
    UNIQUE (session, terms)
);
CREATE INDEX guarded_words_by_version ON guarded_words (version) WHERE version IS NOT NULL;

-- Versions that were pruned or reset, with the columns of `versions` and no text. A backup, a
-- source or a remote may still hold their words, so a later forgetting must be able to name them.
CREATE TABLE pruned (
    id        INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    version   TEXT NOT NULL UNIQUE,
    basis     TEXT,
    standing  INTEGER NOT NULL,
    derived   INTEGER NOT NULL,
    kind      TEXT NOT NULL,
    status    TEXT NOT NULL,
    author    TEXT NOT NULL,
    subject   TEXT,
    observer  TEXT,
    role      TEXT,
    audience  TEXT NOT NULL,
    session   TEXT,
    source    TEXT NOT NULL,
    source_id TEXT,
    at        INTEGER NOT NULL,
    written   INTEGER NOT NULL,
    details   TEXT,  -- only the fingerprint
    text      TEXT NOT NULL CHECK (text = '')
);
CREATE INDEX pruned_by_name ON pruned (workspace, name);
CREATE INDEX pruned_by_session ON pruned (session, kind) WHERE session IS NOT NULL;
CREATE INDEX pruned_by_fingerprint ON pruned (details) WHERE details IS NOT NULL;

-- The sessions and people that events have named, which an import must not list again.
CREATE TABLE unlisted (
    entity TEXT NOT NULL,  -- session or peer
    key    TEXT NOT NULL,
    event  TEXT NOT NULL,
    PRIMARY KEY (entity, key, event)
) WITHOUT ROWID;

-- From this format on a message has a checksum too, by which a forgetting finds its copies.
UPDATE versions SET likeness = text_hash(text, session) WHERE kind = 'message' AND text <> '';
