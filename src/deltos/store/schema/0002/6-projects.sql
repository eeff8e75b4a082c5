-- For finding the sessions of one project. The expression is `LOCATION` in store/projects.py.
CREATE INDEX sessions_by_location ON sessions (coalesce(repository, directory), updated_at, repository)
    WHERE coalesce(repository, directory) IS NOT NULL;
