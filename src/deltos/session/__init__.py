"""One conversation of any host: its context, its turns, and what was undone or compacted."""
