"""`mvcnet pacs node`: a mark arrives, the scan is fetched, and a report goes back."""

import io
import logging.config
import signal
import tempfile
import threading
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pydicom
from pydicom import Dataset

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.marks import Mark, Marks, read_marks
from mvcnet.marks.dicom.structured_report import evidence_series
from mvcnet.marks.mark import EMPTY
from mvcnet.pipeline import diagnose
from mvcnet.printing import aligned
from mvcnet.reports.dicom import MANUFACTURER
from mvcnet.scan.files import in_memory
from mvcnet.schema import Options
from mvcnet_client.client import Client
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import SEGMENTATIONS, Dimse
from mvcnet_server.pacs.node.jobs import Job, Jobs
from mvcnet_server.telemetry import LOG_CONFIG, log
from mvcnet_server.uploads.scratch import scratch_folder

_POLL_SECONDS, _LONGEST_WAIT_SECONDS = 0.1, 3600


def run(config: NodeConfig) -> None:
    """Listen for marks and work through their jobs, until SIGTERM."""
    logging.config.dictConfig(LOG_CONFIG)
    logging.captureWarnings(True)
    stop = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    with scratch_folder(config.data_dir) as scratch, Client(config.gateway) as client:
        node = _Node(config, client)
        with node.dimse.listening():
            log("node listening", port=config.port)
            while not stop.is_set():
                job = node.jobs.next_due()
                if job:
                    with tempfile.TemporaryDirectory(dir=scratch) as folder:
                        node.attempt(job, Path(folder))
                else:
                    node.mark_arrived.wait(_POLL_SECONDS)
                    node.mark_arrived.clear()


def list_jobs(config: NodeConfig) -> None:
    """Print the waiting and the failed jobs."""
    rows = [
        [uid, state, str(tries), error or ""]
        for uid, state, tries, error in Jobs(config.data_dir).unfinished()
    ]
    print(aligned([["Mark", "State", "Attempts", "Last error"], *rows]))


def retry_failed(config: NodeConfig) -> None:
    """Queue the failed jobs again, and print how many."""
    print(f"Queued {Jobs(config.data_dir).retry_failed()} jobs again.")


class _Node:
    def __init__(self, config: NodeConfig, client: Client) -> None:
        self._config, self._client = config, client
        self.jobs = Jobs(config.data_dir)
        self.mark_arrived = threading.Event()
        self.dimse = Dimse(config, self._accept)

    def _accept(self, mark: Dataset, data: bytes) -> None:
        if mark.get("Manufacturer") != MANUFACTURER:
            delay = self._config.settle_seconds if mark.SOPClassUID in SEGMENTATIONS else 0
            self.jobs.accept(str(mark.SOPInstanceUID), data, _segmentation_series(mark), delay)
            log("mark accepted")
            self.mark_arrived.set()

    def attempt(self, job: Job, folder: Path) -> None:
        config = self._config
        try:
            marks = self._triggering_marks(job, folder)
            if marks.marks:
                self._report(job, marks, folder)
            self.jobs.finish(job, [mark.segment for mark in marks.marks if mark.segment])
            log("job done", lesions=len(marks.marks))
        except Exception as error:
            known = refusal(Code.INTERNAL_ERROR, type(error).__name__)
            if isinstance(error, MvcnetError):
                known = error
            wait = min(config.retry_seconds * 2 ** min(job.attempts, 20), _LONGEST_WAIT_SECONDS)
            is_last = job.attempts + 1 >= config.attempts
            self.jobs.fail(job, f"{known.detail} [{known.code}]", None if is_last else wait)
            log("job failed" if is_last else "job postponed", error, code=known.code)

    def _triggering_marks(self, job: Job, folder: Path) -> Marks:
        files = [in_memory(uid, data) for uid, data in job.files.items()]
        marks = read_marks(files, self._config.diameter_mm)
        missing = marks.missing_segmentations
        if missing:
            header = _header(job)
            series_of = _segmentation_series(header)
            series_uids = {series_of[uid] for uid in missing if uid in series_of}
            for number, series_uid in enumerate(series_uids):
                target = folder / "marks" / str(number)
                self.dimse.retrieve(header.StudyInstanceUID, series_uid, target)
            fetched = [
                path
                for path in folder.rglob("*.dcm")
                if _read(path.read_bytes()).SOPInstanceUID in missing
            ]
            marks = read_marks([*files, *fetched], self._config.diameter_mm)
        wanted = [mark for mark in marks.marks if self._wants(mark)]
        if any(mark.lacks_its_segment for mark in wanted):  # it may be in the PACS at the next try
            raise refusal(Code.INVALID_MARK, "The SEG that the report refers to was not found.")
        # A site that names its own triggers means those marks, even an organ or a margin.
        return replace(marks, marks=wanted, are_picked="triggers" in self._config.model_fields_set)

    def _wants(self, mark: Mark) -> bool:
        is_new = not self.jobs.is_reported(mark.segment)
        return self._config.is_triggered_by(mark) and mark.fault != EMPTY and is_new

    def _report(self, job: Job, marks: Marks, folder: Path) -> None:
        """One report for each series that is marked. One that fails does not stop the others."""
        by_series = defaultdict(list)
        for mark in marks.marks:
            by_series[Marks([mark]).series_uid].append(mark)
        failures = []
        for number, of_series in enumerate(by_series.values()):
            try:
                self._report_series(job, replace(marks, marks=of_series), folder / str(number))
            except MvcnetError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _report_series(self, job: Job, marks: Marks, scan: Path) -> None:
        if marks.series_uid is None:
            raise refusal(
                Code.INVALID_MARK, "A mark does not name the one series that it was made on."
            )
        self.dimse.retrieve(_header(job).StudyInstanceUID, marks.series_uid, scan)
        options = Options(similar=0, include=("report",))
        outcome = diagnose(self._client.examiner, scan, marks, options)
        self.dimse.send([report.dataset for report in outcome.reports])
        if outcome.diagnosis.passed_over:
            log("marks passed over", count=len(outcome.diagnosis.passed_over))


def _read(data: bytes) -> Dataset:
    return pydicom.dcmread(io.BytesIO(data), stop_before_pixels=True)


def _header(job: Job) -> Dataset:
    return _read(job.files[job.uid])


def _segmentation_series(mark: Dataset) -> dict[str, str]:
    """The series of each SEG that an SR lists as its evidence."""
    return {
        str(item.ReferencedSOPInstanceUID): str(series.SeriesInstanceUID)
        for series in evidence_series(mark)
        for item in series.ReferencedSOPSequence
        if item.ReferencedSOPClassUID in SEGMENTATIONS
    }
