"""DICOM CT series: their headers, their geometry and their pixels."""
