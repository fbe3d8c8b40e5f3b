"""Diagnosing every row of a lesion table, and the table of results."""

from mvcnet.batch.cohort import Cohort, read_cohort
from mvcnet.batch.diagnosing import diagnose_rows
from mvcnet.batch.records import VECTOR_STARTS, Record, blank_record, record_columns, record_of
from mvcnet.batch.results import Results
from mvcnet.batch.workers import Job, each_record

__all__ = [
    "VECTOR_STARTS",
    "Cohort",
    "Job",
    "Record",
    "Results",
    "blank_record",
    "diagnose_rows",
    "each_record",
    "read_cohort",
    "record_columns",
    "record_of",
]
