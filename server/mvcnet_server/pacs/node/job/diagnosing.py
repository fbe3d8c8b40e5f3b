"""One report for the marks of a scan. A lesion that is refused, or is none, stops no others."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mvcnet.errors import AccessError, Code, MvcnetError, UnavailableError
from mvcnet.examining import Examiner, examine_each
from mvcnet.marks import Mark, Marks
from mvcnet.marks.placing import lesions_of
from mvcnet.marks.shapes.parts import Part, unusable
from mvcnet.pipeline import Outcome, diagnose
from mvcnet.reports.dicom import Filing, Report
from mvcnet.scan import Scan
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import Finding, Options
from mvcnet_server.pacs.node.queue import Result, Verdict

type Parts = dict[Mark, list[Part]]
_CUT_OFF = "lesion_cut_off"


@dataclass(frozen=True)
class Answer:
    """The reports for a scan, which are not stored yet, and the verdict on each of its marks."""

    verdicts: Mapping[Mark, Verdict]
    reports: Sequence[Report] = ()
    cut_off: Collection[Mark] = ()  # the scan ends in their lesion, so more images may mend them


@dataclass(frozen=True)
class _Measured(Marks):
    """Marks whose parts are known already, and may have been thinned out."""

    parts: Parts = field(default_factory=dict)

    def parts_on(self, scan: Scan) -> tuple[Parts, dict[Mark, MvcnetError]]:
        return self.parts, {}


def answer_marks(
    examiner: Examiner,
    marks: Marks,
    misfits: Mapping[Mark, MvcnetError | None],
    is_vouched_for: Callable[[Mark], bool],
    filing: Filing,
    scan: DicomScan,
) -> Answer:
    """Report each marked lesion that the model finds, or that its mark vouches for.

    `misfits` has the error of each mark that is known not to fit this scan.
    """
    placeable = [mark for mark in marks.marks if not misfits[mark]]
    parts, errors = replace(marks, marks=placeable).parts_on(scan)
    errors |= {mark: error for mark, error in misfits.items() if error}
    parts = {mark: found for mark, found in parts.items() if found}
    objections = defaultdict(list, {mark: [error] for mark, error in errors.items()})

    def report(kept: Parts) -> Outcome:
        measured = _Measured(list(kept), marks.default_diameter_mm, parts=kept)
        options = Options(similar=0, include=("report",))
        return diagnose(examiner, scan, measured, options, filing=filing)

    def objection(mark: Mark, found: Finding | MvcnetError) -> MvcnetError | None:
        if isinstance(found, MvcnetError):
            return found
        if found.abstained and not found.measured and not is_vouched_for(mark):
            return unusable(found.abstained.message)
        return None

    outcome, findings = None, list[Finding | MvcnetError]()
    if parts:
        try:  # most jobs have nothing to leave out
            outcome = report(parts)
            findings += outcome.diagnosis.lesions
        except MvcnetError as error:
            _raise_if_of_a_peer(error)
            findings += _examine_apart(examiner, scan, parts, marks.default_diameter_mm)
    kept: Parts = defaultdict(list)
    cut_off = set()
    each_part = [(mark, part) for mark, found in parts.items() for part in found]
    for (mark, part), found in zip(each_part, findings, strict=True):
        reason = objection(mark, found)
        if isinstance(found, Finding) and found.abstained and found.abstained.code == _CUT_OFF:
            cut_off.add(mark)
        if reason:
            objections[mark].append(reason)
        else:
            kept[mark].append(part)
    if outcome is None or kept != parts:
        outcome = report(kept) if kept else None
    verdicts = {mark: _verdict(mark in kept, objections[mark]) for mark in marks.marks}
    return Answer(verdicts, outcome.reports if outcome else (), cut_off)


def _examine_apart(
    examiner: Examiner, scan: Scan, parts: Parts, default_diameter_mm: float | None
) -> list[Finding | MvcnetError]:
    lesions, _ = lesions_of(parts, default_diameter_mm)
    cuts = scan.cut_each(dict(enumerate(lesions)), examiner.manifest.likely_side_mm)
    found: dict[int, Finding | MvcnetError] = {}
    for index, examined in examine_each(examiner, scan, cuts, lambda _: Options(similar=0)):
        if isinstance(examined, MvcnetError):
            _raise_if_of_a_peer(examined)
        found[index] = examined if isinstance(examined, MvcnetError) else examined.finding
    return [found[index] for index in sorted(found)]


def _raise_if_of_a_peer(error: MvcnetError) -> None:
    """While the gateway or the PACS is away, no lesion is reported, so that one report has all."""
    if isinstance(error, UnavailableError | AccessError) or error.code == Code.PACS_UNREACHABLE:
        raise error


def _verdict(is_reported: bool, objections: Sequence[MvcnetError]) -> Verdict:
    verdicts = [Verdict.of_error(error) for error in objections]
    if is_reported:
        reasons = " ".join(dict.fromkeys(verdict.reason for verdict in verdicts))
        return Verdict(Result.REPORTED, reasons and f"A part of it is left out. {reasons}")
    return max(verdicts, key=lambda verdict: verdict.result == Result.FAILED)
