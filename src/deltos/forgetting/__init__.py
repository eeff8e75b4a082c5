"""Working out what must go when something is forgotten, and what age alone removes."""
