"""A diagnosis as pictures and, in `dicom`, which is slow to load, as DICOM objects."""

from mvcnet.reports.preview import contact_sheet, grey, lesion_picture, png, view_sheet

__all__ = ["contact_sheet", "grey", "lesion_picture", "png", "view_sheet"]
