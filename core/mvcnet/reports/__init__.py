"""A diagnosis as pictures and as DICOM objects."""
