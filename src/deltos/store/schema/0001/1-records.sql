-- Times are microseconds since 1970, in UTC.

CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

-- People and conversations

CREATE TABLE profiles (
    id           TEXT PRIMARY KEY,
    display_name TEXT NOT NULL,
    created_at   INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE peers (
    id            TEXT PRIMARY KEY,
    display_name  TEXT NOT NULL,
    kind          TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    metadata_json TEXT NOT NULL
) WITHOUT ROWID;

-- An alias spelt like a peer's id hides that peer. That is all a merge is.
CREATE TABLE aliases (
    alias      TEXT PRIMARY KEY,
    peer_id    TEXT NOT NULL,
    source     TEXT,
    confidence REAL NOT NULL,
    verified   INTEGER NOT NULL,
    created_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX aliases_by_peer ON aliases (peer_id);

CREATE TABLE sessions (
    id            TEXT PRIMARY KEY,
    audience      TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    updated_at    INTEGER NOT NULL,
    profile_id    TEXT NOT NULL,
    platform      TEXT,
    external_id   TEXT,
    title         TEXT,
    scope         TEXT NOT NULL,
    directory     TEXT,
    repository    TEXT,
    pinned        INTEGER NOT NULL,
    ended         INTEGER NOT NULL,
    metadata_json TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX sessions_by_audience ON sessions (audience, created_at);

CREATE TABLE members (
    session   TEXT NOT NULL,
    handle    TEXT NOT NULL,
    role      TEXT NOT NULL,
    joined_at INTEGER NOT NULL,
    chat      TEXT,  -- the group that this membership opens, if any
    PRIMARY KEY (session, handle)
) WITHOUT ROWID;
CREATE INDEX members_by_chat ON members (handle, chat) WHERE chat IS NOT NULL;

-- Records

CREATE TABLE versions (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    version   TEXT NOT NULL UNIQUE,
    basis     TEXT,  -- NULL where it is the version itself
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
    likeness  INTEGER,  -- of a fact: a checksum of its words, to find an identical one
    details   TEXT,
    text      TEXT NOT NULL
);
CREATE INDEX versions_by_name ON versions (workspace, name);
CREATE INDEX versions_by_session ON versions (session, kind) WHERE session IS NOT NULL;
CREATE INDEX versions_by_origin ON versions (session, source_id) WHERE source_id IS NOT NULL;
CREATE INDEX versions_by_subject ON versions (subject, kind, standing, status, workspace, audience)
    WHERE subject IS NOT NULL;
CREATE INDEX versions_by_likeness ON versions (likeness) WHERE likeness IS NOT NULL;
CREATE INDEX versions_by_kind ON versions (kind, standing, status) WHERE kind <> 'message';

CREATE TABLE parents (
    child    INTEGER NOT NULL,
    parent   TEXT NOT NULL,  -- a version id, which another machine may not have sent yet
    relation TEXT NOT NULL,
    ref      TEXT NOT NULL,
    PRIMARY KEY (child, parent)
) WITHOUT ROWID;
CREATE INDEX parents_by_parent ON parents (parent);

CREATE TABLE replacements (
    old TEXT NOT NULL,
    new TEXT NOT NULL,
    PRIMARY KEY (old, new)
) WITHOUT ROWID;
CREATE INDEX replacements_by_new ON replacements (new);

-- The journal: refs, and never a record's text

CREATE TABLE changesets (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    at            INTEGER NOT NULL,
    actor         TEXT NOT NULL,
    action        TEXT NOT NULL,
    reason        TEXT,
    run           TEXT,
    first_version INTEGER,  -- it wrote every version from the first to the last
    last_version  INTEGER,
    undone_by     INTEGER
);
CREATE INDEX changesets_by_run ON changesets (run) WHERE run IS NOT NULL;
CREATE INDEX changesets_by_version ON changesets (last_version) WHERE last_version IS NOT NULL;

CREATE TABLE changes (
    id        INTEGER PRIMARY KEY,
    changeset INTEGER NOT NULL,
    entity    TEXT NOT NULL,
    key       TEXT NOT NULL,
    before    TEXT  -- JSON; NULL where the changeset made the thing
);
CREATE INDEX changes_by_changeset ON changes (changeset);
CREATE INDEX changes_by_key ON changes (entity, key);

-- The store's own copy of the authority's ledger, and what follows from it

CREATE TABLE events (
    seq    INTEGER PRIMARY KEY,
    id     TEXT NOT NULL UNIQUE,
    digest TEXT NOT NULL,
    body   TEXT NOT NULL
);

CREATE TABLE fingerprint_keys (key TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE tombstones (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    event     TEXT NOT NULL,
    erased    INTEGER NOT NULL,
    source    TEXT NOT NULL,
    session   TEXT,
    source_id TEXT,
    PRIMARY KEY (workspace, name)
) WITHOUT ROWID;
CREATE INDEX tombstones_by_origin ON tombstones (session, source_id);
CREATE INDEX tombstones_by_event ON tombstones (event);

CREATE TABLE fingerprints (
    session     TEXT NOT NULL,  -- empty for a fact
    fingerprint TEXT NOT NULL,
    workspace   TEXT NOT NULL,
    name        TEXT NOT NULL,
    source      TEXT NOT NULL,
    subject     TEXT,
    at          INTEGER NOT NULL,
    PRIMARY KEY (session, fingerprint, workspace, name)
) WITHOUT ROWID;

CREATE TABLE spared (
    workspace TEXT NOT NULL,
    name      TEXT NOT NULL,
    event     TEXT NOT NULL,
    PRIMARY KEY (workspace, name, event)
) WITHOUT ROWID;

-- What this machine's conversations were given, and what its memory files hold

CREATE TABLE showings (
    session  TEXT NOT NULL,
    item     TEXT NOT NULL,     -- a version id, or a mark for something that is not a record
    after    INTEGER NOT NULL,  -- the newest version id in the store before that turn
    live     INTEGER NOT NULL,  -- still in the model's prompt
    noticed  INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, item)
) WITHOUT ROWID;
CREATE INDEX showings_by_item ON showings (item);

CREATE TABLE compactions (
    session TEXT PRIMARY KEY,
    after   INTEGER NOT NULL  -- messages up to this id have left the prompt
) WITHOUT ROWID;

CREATE TABLE mirror (
    file    TEXT NOT NULL,
    entry   TEXT NOT NULL,  -- its fingerprint
    name    TEXT,
    present INTEGER NOT NULL,
    PRIMARY KEY (file, entry)
) WITHOUT ROWID;
