"""Shares a table's scans between this process and others."""

import atexit
import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from mvcnet.batch.diagnosing import diagnose_rows
from mvcnet.batch.records import Record, record_of
from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.examining import Examiner
from mvcnet.model import Manifest
from mvcnet.schema import Options
from mvcnet.tables import Row, group_by_scan

# Opens, in another process, the examiner that this one has. It must survive pickling.
ExaminerOpener = Callable[[], AbstractContextManager[Examiner]]
_RowsByIndex = dict[int, Row]

_LOG = logging.getLogger("mvcnet")
# Each worker has a core to itself, so its libraries' own threads could only get in the way.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Job:
    """What is the same for all the rows of a table."""

    manifest: Manifest
    folder: Path
    options: Options
    with_vectors: bool

    def records(self, examiner: Examiner, scan: _RowsByIndex) -> Iterator[tuple[int, Record]]:
        """Diagnose one scan's rows. Whatever goes wrong with that scan harms no other."""
        indexes, waiting = list(scan), set(scan)
        rows = list(scan.values())
        try:
            for at, result in diagnose_rows(
                examiner, self.manifest, rows, self.folder, self.options
            ):
                waiting.remove(indexes[at])
                yield indexes[at], record_of(result, self.manifest, self.with_vectors)
        except (MvcnetError, CancelledError):  # the gateway has failed, or the caller has left
            raise
        except Exception as error:
            code = Code.NO_SCAN if isinstance(error, OSError) else Code.INTERNAL_ERROR
            failure = refusal(code, f"The scan cannot be read: {type(error).__name__}: {error}")
            for index in waiting:
                yield index, record_of(failure, self.manifest, self.with_vectors)


def each_record(
    job: Job, rows: _RowsByIndex, examiner: Examiner, reopen: ExaminerOpener, workers: int
) -> Generator[tuple[int, Record], None, None]:
    """Yield each row's index and record as it is done, by `workers` processes, this one among them.

    A scan stays with one process, which asks the model just as it would if it were alone.
    """
    pairs = list(rows.items())
    scans = [dict(pairs[at] for at in group) for group in group_by_scan(rows.values())]
    others = min(workers, len(scans)) - 1
    # Python lets no daemon have children, and Dask's workers are daemons.
    if others > 0 and not multiprocessing.current_process().daemon:
        yield from _shared(job, scans, examiner, reopen, others)
    else:
        for scan in scans:
            yield from job.records(examiner, scan)


def _shared(
    job: Job, scans: Sequence[_RowsByIndex], examiner: Examiner, reopen: ExaminerOpener, others: int
) -> Iterator[tuple[int, Record]]:
    """The others are given every scan, and this process takes back those that none has begun."""
    # Unlike the standard library's, loky's processes neither inherit this one's threads and GPU,
    # nor run the caller's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        others, initializer=_start_worker, initargs=(job, reopen, os.getpid()), env=_ONE_THREAD
    )
    ended: SimpleQueue[Future[list[tuple[int, Record]]]] = SimpleQueue()
    waiting = {}
    try:
        for scan in scans:
            try:
                future = pool.submit(_work_on, scan)
            except BrokenExecutor as error:
                future = Future()
                future.set_exception(error)
            waiting[future] = scan
            future.add_done_callback(ended.put)  # which cancelling calls too
        last_first, has_warned = reversed(list(waiting)), False
        while waiting:
            if ended.empty():
                for future in last_first:
                    if future.cancel():
                        break
            future = ended.get()
            scan = waiting.pop(future)
            is_lost = not future.cancelled() and isinstance(future.exception(), BrokenExecutor)
            if is_lost and not has_warned:
                _LOG.warning("A worker was killed, perhaps for memory. The rest go on without it.")
                has_warned = True
            if is_lost or future.cancelled():
                yield from job.records(examiner, scan)
            else:
                yield from future.result()
    finally:
        for future in waiting:
            future.cancel()
        pool.shutdown()


class _Worker:
    """What one of the other processes keeps between scans."""

    job: Job
    reopen: ExaminerOpener
    examiner: Examiner | None = None
    cleanup = ExitStack()  # never closed, since the examiner lasts as long as the process


_WORKER = _Worker()


def _start_worker(job: Job, reopen: ExaminerOpener, parent_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    atexit.register(os._exit, 0)  # or the parent would wait while its modules are unloaded
    threading.Thread(target=_end_with, args=[parent_id], daemon=True).start()
    _WORKER.job, _WORKER.reopen = job, reopen


def _end_with(parent_id: int) -> None:
    """A parent that is killed cannot stop its workers."""
    while os.getppid() == parent_id:
        time.sleep(1)
    os._exit(1)


def _work_on(scan: _RowsByIndex) -> list[tuple[int, Record]]:
    if _WORKER.examiner is None:  # opened here, from where a refusal reaches the caller
        _WORKER.examiner = _WORKER.cleanup.enter_context(_WORKER.reopen())
    return list(_WORKER.job.records(_WORKER.examiner, scan))
