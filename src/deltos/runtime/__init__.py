"""What a running process keeps for one store: its paths, settings, caches and background work."""
