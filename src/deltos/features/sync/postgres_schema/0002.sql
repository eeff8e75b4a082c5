-- Each namespace has a format of its own, so that upgrading one leaves the others alone.
--
-- Release 0.1 knows no formats. It looks for a namespace whose `owner` it may act as, and tries to
-- create the namespace if there is none. So an upgraded namespace keeps its owner in another
-- column, and the attempt to create it is answered with an error, which that release prints.
ALTER TABLE deltos.namespaces
    ADD COLUMN format integer NOT NULL DEFAULT 1,
    ADD COLUMN upgraded_owner regrole,
    ALTER COLUMN owner DROP NOT NULL;

ALTER POLICY own ON deltos.namespaces
    USING (pg_has_role(coalesce(owner, upgraded_owner), 'MEMBER'));

CREATE FUNCTION deltos.guard_format() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    present integer := (SELECT format FROM deltos.namespaces WHERE name = NEW.name);
BEGIN
    IF present > NEW.format THEN
        RAISE 'this namespace was upgraded to format % by a newer Deltos. Upgrade Deltos on this '
              'machine. Until then its changes wait here, and it does not hear what is forgotten '
              'elsewhere', present;
    END IF;
    IF NEW.format > 1 THEN
        NEW.upgraded_owner := coalesce(NEW.owner, NEW.upgraded_owner);
        NEW.owner := NULL;
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER guard_format BEFORE INSERT OR UPDATE OF format ON deltos.namespaces
    FOR EACH ROW EXECUTE FUNCTION deltos.guard_format();

-- The scripts that earlier releases can work with. A row in `migrations` would lock those
-- releases out of every namespace.
CREATE TABLE deltos.revisions (script integer PRIMARY KEY);

GRANT SELECT ON deltos.revisions TO PUBLIC;
GRANT INSERT (format), UPDATE (format) ON deltos.namespaces TO PUBLIC;
