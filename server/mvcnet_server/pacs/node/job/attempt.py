"""One attempt at a job: its marks are chosen, and each marked series gets its report."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from mvcnet.errors import Code, MvcnetError, ScanError, refusal
from mvcnet.examining import Examiner
from mvcnet.marks import Mark, Marks
from mvcnet.marks.screening import says_lesion
from mvcnet.reports.dicom import Filing
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import Archive, SeriesKey
from mvcnet_server.pacs.node.job.choosing import Choice, answer_key, choose_marks
from mvcnet_server.pacs.node.job.diagnosing import Answer, answer_marks
from mvcnet_server.pacs.node.job.lazy_series import LazySeries
from mvcnet_server.pacs.node.job.places import absent_images, place_digest
from mvcnet_server.pacs.node.job.retrieval import Retrieval
from mvcnet_server.pacs.node.queue import HeldImages, Job, Jobs, Line, MarkKey, Result, Verdict
from mvcnet_server.pacs.patients import other_patient
from mvcnet_server.telemetry import log


class Overtaken(Exception):
    """More of the job's study has arrived, which is to share the report."""


@dataclass(frozen=True)
class Node:
    """What an attempt works with."""

    config: NodeConfig
    jobs: Jobs
    held: HeldImages
    archive: Archive
    examiner: Examiner
    arriving_studies: Callable[[], set[str]]


class Attempt:
    """An attempt at one job. It fetches instances into `folder`."""

    def __init__(self, node: Node, job: Job, folder: Path) -> None:
        self._node, self._job, self._folder = node, job, folder

    def run(self) -> list[Line]:
        """Report the job's marks, and say what became of each. One series stops no other."""
        node = self._node
        try:
            files = node.jobs.begin(self._job)
            choice = choose_marks(files, node.config, node.jobs.answered_among, self._instance)
            by_series: dict[str, dict[Mark, MarkKey]] = defaultdict(dict)
            for mark, key in choice.wanted.items():
                by_series[str(Marks([mark]).series_uid)][mark] = key
            reported = [
                self._report(series_uid, keys, choice) for series_uid, keys in by_series.items()
            ]
        finally:
            node.archive.hang_up()
        return choice.lines + [line for lines in reported for line in lines]

    def _retrieval(self, series_uid: str) -> Retrieval:
        series = SeriesKey(self._job.study_uid, series_uid)
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return Retrieval(self._node.archive, series, self._node.held.of(series), folder)

    def _instance(self, series_uid: str, uid: str) -> bytes:
        retrieval = self._retrieval(series_uid)
        retrieval.fetch([uid])
        if uid in retrieval.files:
            return retrieval.files[uid].read_bytes()
        if retrieval.undelivered:
            raise retrieval.incomplete()
        raise refusal(Code.PACS_NOT_FOUND, "The PACS does not have the instance.")

    def _report(self, series_uid: str, keys: dict[Mark, MarkKey], choice: Choice) -> list[Line]:
        self._check_not_overtaken()
        retrieval = self._retrieval(series_uid)
        held = len(retrieval.files)
        try:
            answer = self._store(self._answer(retrieval, list(keys), choice))
        except MvcnetError as error:
            answer = Answer(dict.fromkeys(keys, Verdict.of_error(error)))
        lines = {mark: Line(key, mark.name, answer.verdicts[mark]) for mark, key in keys.items()}
        reported = {m: line for m, line in lines.items() if line.verdict.result == Result.REPORTED}
        if reported:
            answered = {
                answer_key(mark, line.key): place_digest(mark)
                for mark, line in reported.items()
                if mark not in answer.cut_off
            }
            self._node.jobs.note_reported(self._job, reported.values(), answered)
            log(
                "report stored",
                job=self._job.id,
                marks=len(reported),
                images_held=held,
                images_fetched=len(retrieval.files) - held,
            )
        return list(lines.values())

    def _answer(self, retrieval: Retrieval, wanted: Sequence[Mark], choice: Choice) -> Answer:
        config, series = self._node.config, LazySeries(retrieval)
        marks = Marks(wanted, config.diameter_mm, are_picked=config.has_own_triggers)
        filed = partial(self._node.archive.instance_uids, self._job.study_uid)
        filing = Filing(datetime.fromtimestamp(self._job.received, UTC), filed)

        def work(scan: DicomScan) -> Answer:
            patient = series.patient_of(scan)
            misfits = {
                mark: other_patient(choice.patients_of(mark), patient) or absent_images(mark, scan)
                for mark in wanted
            }
            examiner = self._node.examiner
            return answer_marks(examiner, marks, misfits, self._is_vouched_for, filing, scan)

        # Only the scan's own headers may refuse it, and not those that were guessed.
        try:
            answer = series.use(work)
            if not series.is_guessed or not any(v.error for v in answer.verdicts.values()):
                return answer
        except ScanError:
            if not series.is_guessed:
                raise
        retrieval.fetch_all()
        return series.use(work)

    def _is_vouched_for(self, mark: Mark) -> bool:
        """Who calls a mark a lesion gets a report, even if it says that the model sees none."""
        return self._node.config.is_triggered_by(mark) or says_lesion([mark.name, *mark.terms])

    def _check_not_overtaken(self) -> None:
        node, job = self._node, self._job
        if node.jobs.has_grown(job) or job.study_uid in node.arriving_studies():
            raise Overtaken

    def _store(self, answer: Answer) -> Answer:
        self._check_not_overtaken()
        archive = self._node.archive
        archive.hang_up()  # some archives allow a caller one association
        refused = archive.store(answer.reports) if answer.reports else set()
        if not refused:
            return answer
        kinds = " or ".join(kind.replace("_", " ") for kind in sorted(refused))
        note = f"The PACS does not take the SOP class of its {kinds}."
        noted = {
            mark: replace(verdict, reason=f"{verdict.reason} {note}".strip())
            for mark, verdict in answer.verdicts.items()
            if verdict.result == Result.REPORTED
        }
        return replace(answer, verdicts={**answer.verdicts, **noted})
