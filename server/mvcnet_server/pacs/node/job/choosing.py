"""Reads a job's files, and chooses the marks for which a scan is worth fetching."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from pydicom import Dataset

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.marks import Mark, Marks
from mvcnet.marks.dicom.opening import dataset_marks, opened
from mvcnet.marks.dicom.structured_report import evidence_series
from mvcnet.marks.mark import refusing_damage
from mvcnet.marks.placing import check_usable
from mvcnet.marks.reading import join_segments
from mvcnet.scan import Limits
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse.syntaxes import SEGMENTATIONS
from mvcnet_server.pacs.node.job.places import place_digest
from mvcnet_server.pacs.node.queue import WHOLE_FILE, Line, MarkKey, Result, Verdict
from mvcnet_server.pacs.patients import PatientIds, patient_ids

# Given a series' UID and an instance's, it returns that instance's file.
type FetchInstance = Callable[[str, str], bytes]


@dataclass
class Choice:
    """The marks to be diagnosed, each with its key, and the verdicts on all the others."""

    wanted: dict[Mark, MarkKey] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    patients: dict[str, PatientIds] = field(default_factory=dict)  # by the UID of each file read

    def patients_of(self, mark: Mark) -> list[PatientIds]:
        """List whom a wanted mark's own file names as its patient, and whom its SEG does."""
        key = self.wanted[mark]
        return [self.patients.get(uid, frozenset()) for uid in (key.uid, answer_key(mark, key).uid)]


def answer_key(mark: Mark, key: MarkKey) -> MarkKey:
    """Give the key under which a mark is answered. An SR's and its segment's are one."""
    return MarkKey(*mark.segment) if mark.segment else key


def choose_marks(
    files: Mapping[str, bytes],
    config: NodeConfig,
    answered_among: Callable[[Collection[str]], Mapping[MarkKey, str | None]],
    fetch: FetchInstance,
) -> Choice:
    """Read the marks in a job's files, with the SEGs that they refer to, and sort them out."""
    choice = Choice()
    keys, series_of = _read_all(files, choice)
    answered = answered_among({*files, *(mark.segment[0] for mark in keys if mark.segment)})

    def is_answered(mark: Mark, joined: Mapping[Mark, Mark]) -> bool:
        """Some viewers save an edited mark under its old UID, so its place must be the same too."""
        key, whole_file = answer_key(mark, keys[mark]), MarkKey(keys[mark].uid, WHOLE_FILE)
        if key not in answered:
            return whole_file in answered
        return len({answered[key], place_digest(joined.get(mark, mark))} - {None}) <= 1

    joined = join_segments(list(keys))
    missing = Marks([mark for mark in keys if not is_answered(mark, joined)]).missing_segmentations
    segments, errors = _fetch_segments(missing - files.keys(), series_of, fetch, choice)
    joined = join_segments([*keys, *segments])
    for read, key in keys.items():
        mark, verdict = joined.get(read, read), None
        if read not in joined:
            verdict = Verdict(Result.JOINED, "An SR of this job measures it.")
        elif is_answered(read, joined):
            verdict = Verdict(Result.PASSED_OVER, "It has had its report.")
        elif mark.segment and mark.segment[0] in errors:
            verdict = Verdict.of_error(errors[mark.segment[0]])
        verdict = verdict or _objection(mark, config)
        if verdict is None and mark.segment and mark.segment in (m.segment for m in choice.wanted):
            verdict = Verdict(Result.JOINED, "Another mark of this job has the same segment.")
        if verdict:
            choice.lines.append(Line(key, mark.name, verdict))
        else:
            choice.wanted[mark] = key
    return choice


def _read_all(
    files: Mapping[str, bytes], choice: Choice
) -> tuple[dict[Mark, MarkKey], dict[str, str]]:
    """Read each file apart, so that a damaged one stops no others."""
    keys: dict[Mark, MarkKey] = {}
    series_of: dict[str, str] = {}
    for uid, data in files.items():
        reason = "It marks no place in a scan."
        try:
            marks, series_of_segs = _read(uid, data, choice)
            series_of |= series_of_segs
        except MvcnetError as error:
            marks, reason = [], error.detail
        if not marks:
            choice.lines.append(Line(MarkKey(uid, 0), "", Verdict(Result.PASSED_OVER, reason)))
        for number, mark in enumerate(marks, 1):
            is_segment = mark.segment and mark.segment[0] == uid
            keys[mark] = MarkKey(uid, mark.segment[1] if mark.segment and is_segment else number)
    return keys, series_of


def _read(uid: str, data: bytes, choice: Choice) -> tuple[list[Mark], dict[str, str]]:
    with refusing_damage(uid), opened(data, uid) as dataset:
        marks = dataset_marks(dataset, uid, Limits())
        choice.patients[uid] = patient_ids(dataset)
        return marks, _series_of_segs(dataset) if Marks(marks).missing_segmentations else {}


def _series_of_segs(report: Dataset) -> dict[str, str]:
    return {
        str(item.ReferencedSOPInstanceUID): str(series.SeriesInstanceUID)
        for series in evidence_series(report)
        for item in series.ReferencedSOPSequence
        if item.ReferencedSOPClassUID in SEGMENTATIONS
    }


def _fetch_segments(
    uids: set[str], series_of: Mapping[str, str], fetch: FetchInstance, choice: Choice
) -> tuple[list[Mark], dict[str, MvcnetError]]:
    segments, errors = [], {}
    for uid in uids & series_of.keys():
        try:
            segments += _read(uid, fetch(series_of[uid], uid), choice)[0]
        except MvcnetError as error:
            errors[uid] = error
            if error.code == Code.PACS_NOT_FOUND:
                detail = "The PACS does not have the SEG that the report refers to. Send that too."
                errors[uid] = refusal(error.code, detail)
            elif error.code == Code.PACS_UNREACHABLE:
                raise
    return segments, errors


def _objection(mark: Mark, config: NodeConfig) -> Verdict | None:
    """Say why a mark is not wanted, as far as that shows without its scan."""
    if config.has_own_triggers and not config.is_triggered_by(mark):
        return Verdict(Result.PASSED_OVER, "It matches none of the triggers.")
    try:
        # A site that names its own triggers means those marks, even an organ or a margin.
        check_usable(mark, config.has_own_triggers)
    except MvcnetError as error:
        return Verdict.of_error(error)
    if Marks([mark]).series_uid is None:
        return Verdict(Result.PASSED_OVER, "It does not name the one series that it was made on.")
    return None
