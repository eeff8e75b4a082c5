"""Pure functions of text: search terms, dates, secrets, quoting. Standard library only."""
