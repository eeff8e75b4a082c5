"""Keeping memory tidy. Deltos issues packets, a model or a person answers each with a patch, and
Deltos checks the patch and applies it as one changeset."""
