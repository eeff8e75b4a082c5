"""From what a host says about a conversation to who is speaking and who may know."""
