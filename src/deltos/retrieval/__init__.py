"""Finding what matters: query, candidates, features, ranking, and the injected block."""
