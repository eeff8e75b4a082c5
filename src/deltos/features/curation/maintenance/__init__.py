"""The unattended run: peer review, reflection, consolidation and card review, by a model."""
