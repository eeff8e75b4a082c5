"""RushDB as a remote, with the records and ids of `rushdb-hermes-memory`."""
