"""What a plain turn does not import: curation, importers, exporters and sync."""
