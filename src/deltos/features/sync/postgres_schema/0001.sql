CREATE TABLE deltos.namespaces (
    id   integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- Only this role, its members and the owner of these tables see the namespace.
    owner regrole NOT NULL DEFAULT quote_ident(current_user)::regrole,
    -- The number of the last withdrawal. Nobody may add rows without having read that far.
    withdrawn bigint NOT NULL DEFAULT 0
);

-- Rows are added and never changed, except that `content` is set to NULL. A writer numbers them
-- while it holds the lock on its namespace's row. So they become visible in the order of their
-- numbers, which those drawn from a sequence do not.
CREATE TABLE deltos.log (
    namespace integer NOT NULL REFERENCES deltos.namespaces ON DELETE CASCADE,
    seq       bigint NOT NULL,
    batch     bigint NOT NULL,  -- random; tells this row from one that a restored server lost
    kind      text COLLATE "C" NOT NULL,
    key       text COLLATE "C" NOT NULL,
    clock     bigint NOT NULL,
    digest    text COLLATE "C" NOT NULL,
    body      text NOT NULL,    -- JSON: ids, handles and times
    content   text,             -- JSON: the words
    PRIMARY KEY (namespace, seq),
    UNIQUE (namespace, key, kind, clock, digest)
);

ALTER TABLE deltos.namespaces ENABLE ROW LEVEL SECURITY;
ALTER TABLE deltos.log ENABLE ROW LEVEL SECURITY;

CREATE POLICY own ON deltos.namespaces USING (pg_has_role(owner, 'MEMBER'));
CREATE POLICY own ON deltos.log
    USING (EXISTS (SELECT FROM deltos.namespaces n WHERE n.id = namespace));

-- These grants reach only the roles that were given USAGE on the schema.
GRANT SELECT ON deltos.migrations TO PUBLIC;
GRANT SELECT, INSERT (name), UPDATE (withdrawn), DELETE ON deltos.namespaces TO PUBLIC;
GRANT SELECT, INSERT, UPDATE (content) ON deltos.log TO PUBLIC;
