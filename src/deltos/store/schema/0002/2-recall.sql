-- The character trigrams of the vocabulary's words. They find a word through a typo, inside a
-- compound or behind a prefix. This is derived from the records and can be rebuilt.
CREATE VIRTUAL TABLE spellings USING fts5 (
    term UNINDEXED, trigrams, detail = none, columnsize = 0, tokenize = "ascii tokenchars '_'"
);

-- What was added to the prompts of this machine's latest turns. It holds no text.
CREATE TABLE injections (
    id         INTEGER PRIMARY KEY,
    session    TEXT NOT NULL,
    after      INTEGER NOT NULL,  -- the newest version id in the store before that turn
    at         INTEGER NOT NULL,
    characters INTEGER NOT NULL,
    for_prompt INTEGER NOT NULL,  -- those beyond profile, notices and summary
    spent      INTEGER NOT NULL,  -- their running sum, since the session was last compressed
    lines      TEXT NOT NULL      -- JSON: the version, section and probability of each
);
CREATE INDEX injections_by_session ON injections (session);

CREATE INDEX showings_by_age ON showings (session, live, after, noticed);
