"""What is known rather than said: facts, cards, summaries and lessons."""
