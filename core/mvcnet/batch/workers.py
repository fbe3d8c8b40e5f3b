"""Shares a table's scans between this process and others."""

import atexit
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker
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
type ExaminerOpener = Callable[[], AbstractContextManager[Examiner]]
type _RowsByIndex = dict[int, Row]
# What a worker made of a scan: its records, the gateway's failure, or nothing if it was lost.
type _Outcome = list[tuple[int, Record]] | Exception | None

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
        except MvcnetError, CancelledError:  # the gateway has failed, or the caller has left
            raise
        except Exception as error:
            code = Code.NO_SCAN if isinstance(error, OSError) else Code.INTERNAL_ERROR
            failure = refusal(code, f"The scan cannot be read: {type(error).__name__}: {error}")
            for index in waiting:
                yield index, record_of(failure, self.manifest, self.with_vectors)


def each_record(
    job: Job, rows: _RowsByIndex, examiner: Examiner, reopen: ExaminerOpener, workers: int
) -> Generator[tuple[int, Record]]:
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
    """Each process takes a scan when it is free, so none waits for one that is still starting."""
    waiting = deque(scans)
    ended: SimpleQueue[tuple[_RowsByIndex, _Outcome]] = SimpleQueue()
    with ExitStack() as cleanup:
        for _ in range(others):
            worker = cleanup.enter_context(closing(_OtherProcess(job, reopen)))
            # A second scan in hand spares a worker the wait for its next, but not near the end.
            for spared in (0, others + 1):
                threading.Thread(
                    target=worker.take_from, args=(waiting, spared, ended), daemon=True
                ).start()
        cleanup.callback(waiting.clear)
        try:
            for _ in scans:
                own = _next_of(waiting) if ended.empty() else None
                scan, outcome = (own, None) if own else ended.get()
                if isinstance(outcome, Exception):
                    raise outcome
                yield from job.records(examiner, scan) if outcome is None else outcome
        except KeyboardInterrupt, SystemExit, MvcnetError:
            waiting.clear()
            yield from _finished(ended)
            raise


def _finished(ended: SimpleQueue[tuple[_RowsByIndex, _Outcome]]) -> Iterator[tuple[int, Record]]:
    """What the workers have done while this process was busy with a scan of its own."""
    while not ended.empty():
        _, outcome = ended.get()
        if isinstance(outcome, list):
            yield from outcome


def _next_of(waiting: deque[_RowsByIndex]) -> _RowsByIndex | None:
    with suppress(IndexError):  # another thread may take the last one at any moment
        return waiting.popleft()
    return None


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """A process that starts meanwhile inherits this, or Ctrl-C would end its imports noisily."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # whose start, if left to loky, would lift the block
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _OtherProcess:
    """A worker, as the caller's process sees it."""

    def __init__(self, job: Job, reopen: ExaminerOpener) -> None:
        # Unlike the standard library's, loky's processes neither inherit this one's threads and
        # GPU, nor run the caller's script again.
        from loky import ProcessPoolExecutor

        self._pool = ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=(job, os.getpid()), env=_ONE_THREAD
        )
        with _ctrl_c_held_back():
            self._opened = self._pool.submit(_open_examiner, reopen)
        self._is_closed = False
        self._first_loss = threading.Lock()  # taken once, so that one loss gives one warning

    def take_from(
        self,
        waiting: deque[_RowsByIndex],
        spared: int,
        ended: SimpleQueue[tuple[_RowsByIndex, _Outcome]],
    ) -> None:
        """Once the worker has its model, hand it scans while more than `spared` are waiting."""
        scan = None
        try:
            self._opened.result()
            while len(waiting) > spared and (scan := _next_of(waiting)):
                done = self._pool.submit(_work_on, scan)
                ended.put((scan, done.result()))
        except Exception as error:
            is_lost = scan is None or isinstance(error, BrokenExecutor)
            if is_lost:
                self._warn(error)
            if scan:
                ended.put((scan, None if is_lost else error))

    def _warn(self, error: Exception) -> None:
        if self._is_closed or not self._first_loss.acquire(blocking=False):
            return
        if isinstance(error, BrokenExecutor):
            _LOG.warning("A worker was killed, perhaps for memory. The rest go on without it.")
        else:
            _LOG.warning("A worker cannot start, and the rest go on without it: %s", error)

    def close(self) -> None:
        """End the process at once. Its temporary files have no names, so none is left behind."""
        self._is_closed = True
        self._pool.shutdown(kill_workers=True)


class _Worker:
    """What one of the other processes keeps between scans."""

    job: Job
    examiner: Examiner
    cleanup = ExitStack()  # never closed, since the examiner lasts as long as the process


_WORKER = _Worker()


def _start_worker(job: Job, parent_id: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    atexit.register(os._exit, 0)  # or the parent would wait while its modules are unloaded
    threading.Thread(target=_end_with, args=[parent_id], daemon=True).start()
    _WORKER.job = job


def _end_with(parent_id: int) -> None:
    """A parent that is killed cannot stop its workers."""
    while os.getppid() == parent_id:
        time.sleep(1)
    os._exit(1)


def _open_examiner(reopen: ExaminerOpener) -> None:
    _WORKER.examiner = _WORKER.cleanup.enter_context(reopen())


def _work_on(scan: _RowsByIndex) -> list[tuple[int, Record]]:
    return list(_WORKER.job.records(_WORKER.examiner, scan))
