"""Marks in NIfTI, NRRD and MetaImage masks."""
