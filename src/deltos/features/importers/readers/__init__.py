"""Each module here reads one kind of source, never writes to it, and knows no store."""
