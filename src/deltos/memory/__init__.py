"""What memory is made of above the store: people, facts, cards and forgetting."""
