"""Lesions from the marks that people already make: SEG, RTSTRUCT, SR, Slicer markups and CSV."""

from mvcnet.marks.mark import Mark, Marks
from mvcnet.marks.reading import MarkSource, read_marks

__all__ = ["Mark", "MarkSource", "Marks", "read_marks"]
