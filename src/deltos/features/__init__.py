"""What a plain turn does not import: curation, importers, exporting and sync."""
