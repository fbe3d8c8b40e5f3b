"""Diagnosing every row of a lesion table, and the table of results."""

from mvcnet.batch.diagnosing import diagnose_rows
from mvcnet.batch.results import Record, arrow_table, record_of, with_row_columns

__all__ = ["Record", "arrow_table", "diagnose_rows", "record_of", "with_row_columns"]
