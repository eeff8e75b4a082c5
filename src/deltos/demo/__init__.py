"""Short stories that run through the real code and check what they show."""
