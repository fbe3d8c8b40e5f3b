"""Fits networks to data, resumably and over several ranks."""
