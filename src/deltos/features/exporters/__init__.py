"""Moving out: the store, or one person's share of it, in forms that need no Deltos."""
