"""NIfTI, MetaImage and NRRD volumes."""
