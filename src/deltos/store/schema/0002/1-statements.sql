-- What people have said that lasts: clauses of their messages, and every fact. Like the rest of
-- the index, it is derived from the records and can be rebuilt.
CREATE TABLE statements (
    id         INTEGER PRIMARY KEY,  -- eight times that of its entry, plus its place there
    who        TEXT NOT NULL,
    start      INTEGER NOT NULL,     -- its span in the text, in characters
    stop       INTEGER NOT NULL,
    sort       TEXT NOT NULL,
    confidence INTEGER NOT NULL,     -- these two are in hundredths
    importance INTEGER NOT NULL,     -- over 100 if it is pinned
    embedded   INTEGER NOT NULL,
    terms      TEXT NOT NULL,
    cues       TEXT NOT NULL         -- the terms of a fact's applies_to
);
CREATE INDEX statements_by_importance ON statements (who, importance);
CREATE INDEX statements_with_cues ON statements (id) WHERE cues <> '';
CREATE INDEX statements_unembedded ON statements (id) WHERE NOT embedded;

CREATE VIRTUAL TABLE statement_postings USING fts5 (
    terms, cues, content = statements, content_rowid = id, detail = none, columnsize = 0,
    tokenize = "ascii tokenchars '$#+-./:@_'"
);

CREATE TABLE statement_vectors (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    statement INTEGER NOT NULL UNIQUE,
    space     INTEGER NOT NULL,
    vectors   BLOB NOT NULL  -- that of its text, then that of its cues if it has any
);

-- Messages that are worded like news of a change, and so may outdate something said before.
CREATE TABLE change_hints (
    entry  INTEGER PRIMARY KEY,
    who    TEXT NOT NULL,
    chance INTEGER NOT NULL  -- in hundredths
);
CREATE INDEX change_hints_by_author ON change_hints (who);

-- For finding what lies ahead.
CREATE INDEX entries_by_last_day ON entries (last_day) WHERE last_day IS NOT NULL;
