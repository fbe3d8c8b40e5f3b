"""Lesions from the marks that people already make: SEG, RTSTRUCT, SR, masks, markups and tables."""

from mvcnet.marks.mark import Mark
from mvcnet.marks.placing import MarkedLesions, Marks, PassedOver
from mvcnet.marks.reading import MarkSource, read_marks
from mvcnet.marks.table_rows import row_lesion, row_shares

__all__ = [
    "Mark",
    "MarkSource",
    "MarkedLesions",
    "Marks",
    "PassedOver",
    "read_marks",
    "row_lesion",
    "row_shares",
]
