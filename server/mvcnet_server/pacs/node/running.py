"""`mvcnet pacs node`: works through the jobs, and decides which are worth another attempt."""

import gc
import logging.config
import os
import signal
import sqlite3
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mvcnet.errors import Code, LimitError, MvcnetError, RequestError, ScanError, refusal
from mvcnet_client.client import Client
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import Archive
from mvcnet_server.pacs.node.job import Attempt, Node, Overtaken
from mvcnet_server.pacs.node.listener import Listener
from mvcnet_server.pacs.node.operating import metrics, serving_status
from mvcnet_server.pacs.node.queue import HeldImages, Job, Jobs, Line, described
from mvcnet_server.telemetry import LOG_CONFIG, log
from mvcnet_server.uploads.scratch import locked, scratch_folder

_POLL_SECONDS, _TIDY_SECONDS, _LONGEST_WAIT_SECONDS = 0.5, 5, 3600
# A series may still be on its way into the PACS, and a fault of the node may not recur.
_FEW_ATTEMPTS, _UNLIKELY_TO_PASS = 3, (Code.PACS_NOT_FOUND, Code.INTERNAL_ERROR)


def run(config: NodeConfig) -> None:
    """Listen for marks and work through their jobs, until SIGTERM."""
    logging.config.dictConfig(LOG_CONFIG)
    logging.captureWarnings(True)
    os.umask(0o077)  # all that it writes is a patient's
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    jobs, held, archive = Jobs(config.data_dir), HeldImages(config), Archive(config)
    listener = Listener(config, jobs, held, archive)
    with (
        _alone_in(config.data_dir),
        scratch_folder(config.data_dir) as scratch,
        Client(config.gateway) as client,
        serving_status(config, jobs, held),
        listener.listening(),
    ):
        log("node listening", port=config.port)
        node = Node(config, jobs, held, archive, client.examiner, listener.arriving_studies)
        gc.freeze()  # or each full collection walks through all the imported modules
        next_tidying = 0.0
        while not stop.is_set():
            listener.news.clear()
            try:
                if time.monotonic() >= next_tidying:
                    _tidy(node)
                    next_tidying = time.monotonic() + _TIDY_SECONDS
                for study_uid in listener.take_grown_studies():
                    # What they lacked may have come, and if it is a SEG, that has its turn first.
                    jobs.retry_failed(study_uid, config.settle_seconds)
                job = _next_due(node)
                if job:
                    _attempt(node, job, scratch)
                else:
                    listener.news.wait(_POLL_SECONDS)
            except (OSError, sqlite3.Error) as error:  # as when the disk is full
                log("queue unavailable", error)
                stop.wait(config.retry_seconds)


@contextmanager
def _alone_in(data_dir: Path) -> Iterator[None]:
    """Two nodes on one queue would both work on each job."""
    with ExitStack() as holding:
        try:
            holding.enter_context(locked(data_dir, wait=False))
        except BlockingIOError:
            detail = f"Another node is running on {data_dir}. Stop it, or change data_dir."
            raise refusal(Code.INVALID_SETTINGS, detail) from None
        yield


def _next_due(node: Node) -> Job | None:
    waiting = node.jobs.in_state("waiting")
    arriving, now = node.arriving_studies(), time.time()
    due = [job for job in waiting if job.due <= now and job.study_uid not in arriving]
    return min(due, key=lambda job: job.due, default=None)


def _tidy(node: Node) -> None:
    oldest = time.time() - node.config.keep_jobs_days * 86400
    node.jobs.forget_done(oldest)
    # Failed jobs stay, and their images would in time leave no room for others.
    unfinished = node.jobs.in_state("waiting", "failed")
    needed = {job.study_uid for job in unfinished if job.ended is None or job.ended >= oldest}
    studies = node.held.expire(needed | node.arriving_studies())
    if studies:
        log("held images erased", studies=studies)


def _attempt(node: Node, job: Job, scratch: Path) -> None:
    lines: list[Line] = []
    try:
        if job.attempts >= max(node.config.attempts, _FEW_ATTEMPTS):
            raise refusal(Code.INTERNAL_ERROR, "The node stopped during the last attempt.")
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            lines = Attempt(node, job, Path(folder)).run()
        errors = [line.verdict.error for line in lines if line.verdict.error]
    except Overtaken:
        node.jobs.put_back(job)
        log("job waits for more marks", job=job.id)
        return
    except MvcnetError as error:
        errors = [error]
    except Exception as error:
        log("job broke", error, job=job.id)
        errors = [refusal(Code.INTERNAL_ERROR, f"{type(error).__name__}; the log says where.")]
    _conclude(node, job, lines, max(errors, key=_most_attempts, default=None))


def _most_attempts(error: MvcnetError) -> float:
    """Say how often an error may be met before its job is given up."""
    if isinstance(error, RequestError | ScanError | LimitError):
        return 1
    return _FEW_ATTEMPTS if error.code in _UNLIKELY_TO_PASS else float("inf")


def _conclude(node: Node, job: Job, lines: list[Line], error: MvcnetError | None) -> None:
    config, wait_seconds = node.config, None
    if error and job.attempts + 1 < min(config.attempts, _most_attempts(error)):
        wait_seconds = min(config.retry_seconds * 2 ** min(job.attempts, 20), _LONGEST_WAIT_SECONDS)
    state = node.jobs.end_attempt(job, lines, described(error) if error else None, wait_seconds)
    code = error.code if error else ""
    metrics.ATTEMPTS.labels(state, code).inc()
    if state == "waiting":
        log("job postponed", error, job=job.id, code=code)
        return
    results = Counter(line.verdict.result.name.lower() for line in node.jobs.lines(job))
    for result, count in results.items():
        metrics.MARKS.labels(result).inc(count)
    seconds = time.time() - job.received
    if state == "done":
        metrics.JOB_SECONDS.observe(seconds)
    log(f"job {state}", error, job=job.id, code=code, seconds=round(seconds, 3), marks=results)
