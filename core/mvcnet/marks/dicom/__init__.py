"""Marks in DICOM objects: SEG, RTSTRUCT and SR."""
