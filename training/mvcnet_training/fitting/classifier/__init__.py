"""Trains the classifier: its stages, its linear head, its calibration and its search vector."""

from mvcnet_training.fitting.classifier.training import blueprint_for, numeric_columns, train

__all__ = ["blueprint_for", "numeric_columns", "train"]
