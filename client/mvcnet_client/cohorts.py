"""Diagnoses a whole table, for `Client.diagnose_table` and for `mvcnet batch`."""

import logging
import sys
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from numbers import Integral

from tqdm import tqdm

from mvcnet.batch import (
    Cohort,
    Job,
    Record,
    Results,
    blank_record,
    each_record,
    record_columns,
    record_of,
)
from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.printing import counted
from mvcnet_client.gateway import Gateway, examiner_of
from mvcnet_client.notebook import is_notebook

_LOG = logging.getLogger("mvcnet")
_INTERRUPTED = {"error_code": "interrupted", "error": "The call was interrupted before this row."}


def diagnose_cohort(
    gateway: Gateway,
    cohort: Cohort,
    job: Job,
    workers: int,
    progress: bool | None = None,
    done: Mapping[int, Record] | None = None,
    on_record: Callable[[int, Record], None] = lambda *_: None,
) -> Results:
    """Diagnose the rows that are not `done` yet, and tell `on_record` of each."""
    if not isinstance(workers, Integral) or workers < 1:
        raise refusal(Code.INVALID_REQUEST, f"workers is {workers!r}. Give a count from 1 up.")
    if progress is None:
        progress = is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
    records = dict(done or {})
    todo = {index: row for index, row in enumerate(cohort.rows) if index not in records}
    found = each_record(job, todo, gateway.examiner, partial(examiner_of, gateway.opener), workers)
    bar = tqdm(total=len(cohort.rows), initial=len(records), unit="lesion", disable=not progress)
    with bar, closing(found):
        for index, record in found:
            records[index] = record
            on_record(index, record)
            bar.update()
    in_order = [records[index] for index in range(len(cohort.rows))]
    return Results(cohort, record_columns(job.manifest, job.with_vectors), in_order)


def diagnose_without_loss(
    gateway: Gateway, cohort: Cohort, job: Job, workers: int, progress: bool | None
) -> Results:
    """Diagnose a table that has no journal, and return its finished rows even if it stops midway.

    The other rows then have the gateway's error or, after Ctrl-C, the code `interrupted`.
    """
    records: dict[int, Record] = {}
    try:
        return diagnose_cohort(gateway, cohort, job, workers, progress, {}, records.__setitem__)
    except (MvcnetError, KeyboardInterrupt) as error:
        if all(record["error_code"] for record in records.values()):
            raise
        if isinstance(error, MvcnetError):
            failed = record_of(error, job.manifest, job.with_vectors)
        else:
            failed = blank_record(job.manifest, job.with_vectors) | _INTERRUPTED
    rows = len(cohort.rows)
    _LOG.warning(
        "Stopped after %d of %s. The others have the error_code %r: %s",
        len(records),
        counted(rows, "row"),
        failed["error_code"],
        failed["error"],
    )
    in_order = [records.get(index, failed) for index in range(rows)]
    return Results(cohort, record_columns(job.manifest, job.with_vectors), in_order)
