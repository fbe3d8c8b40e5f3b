"""The DICOM node: a mark arrives over DIMSE, its images are fetched, and a report goes back."""
