"""Scores a recipe or a model by patient, beside its baselines."""
