"""Turns public data sets, and a user's own table, into a lesion table with cubes."""

from mvcnet_training.data.datasets.building import build_dataset

__all__ = ["build_dataset"]
