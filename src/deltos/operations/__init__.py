"""Each thing that a user can do, defined once. The adapters only translate."""
