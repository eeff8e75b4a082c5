-- Sharing. The outbox is the journal itself, so these tables only say how far each remote is.
-- They are backed up and restored with the records that they speak of, and so stay true.

CREATE TABLE sync_remotes (
    name           TEXT PRIMARY KEY,
    round          TEXT NOT NULL,               -- changes whenever the marks are moved back
    sent           INTEGER NOT NULL DEFAULT 0,  -- the last changeset that has left
    resend_through INTEGER NOT NULL DEFAULT 0,  -- up to here, send even what came from there
    received       INTEGER NOT NULL DEFAULT 0,  -- the last row of its log that was taken in
    anchor_seq     INTEGER NOT NULL DEFAULT 0,  -- the furthest row seen, and its batch, by
    anchor_batch   INTEGER NOT NULL DEFAULT 0,  -- which a log that lost its end is known
    synced_at      INTEGER,
    error          TEXT
) WITHOUT ROWID;

CREATE TABLE sync_aside (
    remote    TEXT NOT NULL,
    direction TEXT NOT NULL,
    what      TEXT NOT NULL,
    position  INTEGER NOT NULL,  -- where a retry has to start
    reason    TEXT NOT NULL,
    PRIMARY KEY (remote, direction, what)
) WITHOUT ROWID;

-- Where each withdrawal stands in a remote's log. Whoever wrote a later row had applied it.
CREATE TABLE sync_withdrawals (
    remote TEXT NOT NULL,
    event  TEXT NOT NULL,
    seq    INTEGER NOT NULL,
    PRIMARY KEY (remote, event)
) WITHOUT ROWID;

-- For each peer, alias and pin: the logical clock of its value, and a digest of that value.
CREATE TABLE sync_stamps (
    kind   TEXT NOT NULL,
    key    TEXT NOT NULL,
    clock  INTEGER NOT NULL,
    digest TEXT NOT NULL,
    own    INTEGER NOT NULL,  -- the value was set on this machine
    PRIMARY KEY (kind, key)
) WITHOUT ROWID;

-- What RushDB holds or is about to hold, and the local record that each copy stands for.
-- A row is written before its copy is sent, so a lost answer cannot hide a copy from an erase.
CREATE TABLE rushdb_copies (
    number      INTEGER PRIMARY KEY AUTOINCREMENT,
    remote      TEXT NOT NULL,
    name        TEXT NOT NULL,
    label       TEXT NOT NULL,
    id          TEXT NOT NULL,
    participant TEXT NOT NULL,
    basis       TEXT,           -- of the content, for a copy that someone else put there
    state       TEXT NOT NULL,  -- due, held or doomed
    attempts    INTEGER NOT NULL DEFAULT 0,
    UNIQUE (remote, name, id, participant)
);
CREATE INDEX rushdb_copies_by_id ON rushdb_copies (remote, id);
CREATE INDEX rushdb_copies_waiting ON rushdb_copies (remote, number) WHERE state <> 'held';
