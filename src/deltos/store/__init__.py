"""The SQLite store: one write path (`Changeset`), one read gate (`Gate`), and the ledger."""
