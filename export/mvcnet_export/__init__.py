"""Turns a checkpoint into a model repository."""
