"""The commands and tool names of hermes-local-memory, which Deltos can stand in for."""
