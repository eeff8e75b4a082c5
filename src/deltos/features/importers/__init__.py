"""Moving in: one reader per source, one plan, one writer."""
