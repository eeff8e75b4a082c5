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
