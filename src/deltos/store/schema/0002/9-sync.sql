-- Rows that an earlier release set aside may be readable now, so the next sync fetches them again.
UPDATE sync_remotes
SET received = min(received, coalesce(
    (SELECT min(position) - 1 FROM sync_aside WHERE remote = name AND direction = 'in'), received));
DELETE FROM sync_aside WHERE direction = 'in';
