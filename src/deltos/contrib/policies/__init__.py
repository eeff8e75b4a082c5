"""The policy registry: a record of what was tried and what was admitted. It activates nothing."""
