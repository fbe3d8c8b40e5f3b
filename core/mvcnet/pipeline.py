"""The one way from a scan and its lesions to a diagnosis: cut, examine, complete.

Whoever holds the scan runs this: the gateway, the SDK, a command or the PACS node. They differ
only in their `Examiner`, which is a model in this process or a gateway over HTTP.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.examining import Examiner as Examiner
from mvcnet.examining import Findings as Findings
from mvcnet.examining import check_same_model, examine_each, too_small
from mvcnet.geometry import CubeSide, Region, as_point
from mvcnet.marks import MarkedLesions, Marks, row_lesion
from mvcnet.scan import Policy, Scan, ScanSource, open_scan
from mvcnet.scan.base import CutLesion, CutsByIndex
from mvcnet.schema import (
    Diagnosis,
    Lesion,
    LesionResult,
    Options,
    PassedOver,
    Placement,
    ScanFacts,
)
from mvcnet.tables import Row, group_by_scan, scan_of, with_table_series

if TYPE_CHECKING:
    from pydicom import Dataset

    from mvcnet.reports.dicom import Filing, Report

type Targets = Sequence[Lesion] | Marks
type Refusals = Mapping[int, MvcnetError]


@dataclass(frozen=True)
class Cut:
    """Regions for the model, and what only the reader of their scan knows."""

    scan: ScanFacts
    placements: Sequence[Placement]
    regions: Sequence[Region]
    images: Sequence[Dataset] = ()  # the header of each lesion's nearest image, for a report
    passed_over: Sequence[PassedOver] = ()


@dataclass(frozen=True)
class Outcome:
    """A diagnosis, and beside it the DICOM reports that were asked for."""

    diagnosis: Diagnosis
    reports: Sequence[Report] = ()

    def as_reply(self) -> Diagnosis:
        """Put the reports into the diagnosis, in base64, as a caller receives them."""
        files = [report.as_file() for report in self.reports]
        return self.diagnosis.model_copy(update={"reports": files})


@dataclass(frozen=True)
class LesionInScan:
    """A lesion, and where its scan is."""

    scan: Path
    series_uid: str | None
    lesion: Lesion


@dataclass(frozen=True)
class OpenScan:
    """One of many scans, open until the next is asked for, and its lesions by their indexes."""

    scan: Scan
    lesions: Mapping[int, Lesion]


def diagnose(
    examiner: Examiner,
    source: ScanSource,
    targets: Targets,
    options: Options,
    series_uid: str | None = None,
    policy: Policy | None = None,
    timed: Callable[[str], AbstractContextManager[object]] = nullcontext,
    filing: Filing | None = None,
) -> Outcome:
    """Diagnose lesions of one scan, and write their reports if `options` include them."""
    with_report = "report" in options.include
    with ExitStack() as cleanup:
        with timed("read"):
            scan, marked = cleanup.enter_context(_opened(source, targets, series_uid, policy))
            cut = _cut(scan, marked, examiner.manifest.likely_side_mm, with_report)
        if with_report:
            return _with_reports(examiner, scan, cut, options, filing)
        return Outcome(_complete(*_examine_all(examiner, scan, cut, options)))


def _with_reports(
    examiner: Examiner, scan: Scan, cut: Cut, options: Options, filing: Filing | None
) -> Outcome:
    """The reports need the outlines, whether or not the caller asked for them."""
    from mvcnet.reports.dicom import build_reports  # pydicom is slow to load

    outlining = options.model_copy(update={"include": (*options.include, "outline")})
    cut, findings = _examine_all(examiner, scan, cut, outlining)
    diagnosis = _complete(cut, findings)
    reports = build_reports(diagnosis, examiner.manifest, cut.regions, cut.images, scan, filing)
    if "outline" not in options.include:
        for lesion in diagnosis.lesions:
            lesion.outline = None
    return Outcome(diagnosis, reports)


def _examine_all(
    examiner: Examiner, scan: Scan, cut: Cut, options: Options
) -> tuple[Cut, Findings]:
    """One refused lesion refuses all. Only a report needs the wider Regions kept."""
    regions, findings, models = list(cut.regions), {}, []
    cuts: CutsByIndex = dict(enumerate(map(CutLesion, cut.placements, regions, strict=True)))
    for index, examined in examine_each(examiner, scan, [cuts], lambda _: options):
        if isinstance(examined, MvcnetError):
            raise examined
        findings[index] = examined.finding
        models.append(examined.model)
        check_same_model(examined.model, models[0].fingerprint)
        if "report" in options.include:
            regions[index] = examined.cut.region
            scan.policy.limits.check_regions(sum(region.voxels_hu.size for region in regions))
    in_order = [findings[index] for index in sorted(findings)]
    return replace(cut, regions=regions), Findings(models[0], in_order)


def diagnose_regions(
    examiner: Examiner, regions: Sequence[Region], options: Options, keep_going: bool = False
) -> Diagnosis:
    """Diagnose Regions that come without their scan. They are numbered from 1.

    One that is too small refuses all, or with `keep_going` gets an abstention.
    """
    if "report" in options.include:
        raise refusal(
            Code.REPORT_NEEDS_DICOM, "A region has no patient. The SDK writes its report locally."
        )
    first = regions[0].at_most(examiner.manifest.likely_side_mm(regions[0].diameter_mm))
    scan = ScanFacts(series_uid=None, spacing_mm=first.grid.spacing_mm)
    placements = [
        Placement(id=str(n), center_lps_mm=as_point(r.center_lps_mm), diameter_mm=r.diameter_mm)
        for n, r in enumerate(regions, 1)
    ]
    findings = examiner.examine(regions, options)
    for error in map(too_small, findings.lesions):
        if error and not keep_going:
            raise error
    return _complete(Cut(scan, placements, regions), findings)


def _complete(cut: Cut, findings: Findings) -> Diagnosis:
    pairs = zip(cut.placements, findings.lesions, strict=True)
    lesions = [LesionResult.of(placement, finding) for placement, finding in pairs]
    return Diagnosis(
        model=findings.model, scan=cut.scan, lesions=lesions, passed_over=list(cut.passed_over)
    )


def cut_lesions(
    source: ScanSource,
    targets: Targets,
    side_mm: CubeSide,
    series_uid: str | None = None,
    with_report: bool = False,
    policy: Policy | None = None,
) -> Cut:
    """Open a scan and cut a Region around each lesion."""
    with _opened(source, targets, series_uid, policy) as (scan, marked):
        return _cut(scan, marked, side_mm, with_report)


def _cut(scan: Scan, marked: MarkedLesions, side_mm: CubeSide, with_report: bool) -> Cut:
    placements, regions = scan.cut(marked.lesions, side_mm)
    for placement, volume_mm3 in zip(placements, marked.volumes_mm3, strict=True):
        placement.mark_volume_mm3 = volume_mm3
    for placement, tracking_uid in zip(placements, marked.tracking_uids, strict=False):
        placement.mark_tracking_uid = tracking_uid
    images = [scan.image_header(place) for place in placements] if with_report else []
    passed_over = [PassedOver(name=mark.name, reason=mark.reason) for mark in marked.passed_over]
    return Cut(scan.facts, placements, regions, images, passed_over)


@contextmanager
def _opened(
    source: ScanSource, targets: Targets, series_uid: str | None, policy: Policy | None
) -> Iterator[tuple[Scan, MarkedLesions]]:
    """Marks that name their series choose it, where `series_uid` does not."""
    marked = targets.series_uid if isinstance(targets, Marks) and series_uid is None else None
    try:
        with open_scan(source, series_uid or marked, policy) as scan:
            if isinstance(targets, Marks):
                yield scan, targets.on(scan)
            elif targets:
                yield scan, MarkedLesions(list(targets), [None] * len(targets), [])
            else:
                raise refusal(Code.INVALID_LESION, "Give at least one lesion.")
    except MvcnetError as error:
        if marked and error.code == Code.SERIES_NOT_FOUND:
            raise refusal(
                Code.MARK_ON_OTHER_SCAN,
                f"The marks were made on the series {marked}. Send that one.",
            ) from error
        raise


def cut_many(
    lesions: Sequence[LesionInScan | MvcnetError], side_mm: CubeSide
) -> Iterator[CutsByIndex]:
    """Cut lesions of many scans, opening each scan once and going on past failures.

    Yields, in groups that fit in memory, each lesion's cut or refusal under its index in
    `lesions`. Refusals that are given in place of a lesion come first.
    """
    return _cut_opened(_open_each(dict(enumerate(lesions))), side_mm)


def cut_rows(rows: Sequence[Row], folder: Path, side_mm: CubeSide) -> Iterator[CutsByIndex]:
    """Cut the lesions of a table's rows, as `cut_many` does. Their scans are under `folder`."""
    for cuts in _cut_opened(open_rows(rows, folder), side_mm):
        for index, cut in cuts.items():
            if isinstance(cut, CutLesion):
                cuts[index] = CutLesion(cut.placement, with_table_series(cut.region, rows[index]))
        yield cuts


def open_rows(rows: Sequence[Row], folder: Path) -> Iterator[OpenScan | Refusals]:
    """Open a table's scans in turn, each with the lesions of its rows under their indexes."""
    for indexes in group_by_scan(rows):
        yield from _open_each({index: _lesion_in_scan(rows[index], folder) for index in indexes})


def _lesion_in_scan(row: Row, folder: Path) -> LesionInScan | MvcnetError:
    try:
        lesion = row_lesion(row, folder)
        return LesionInScan(*scan_of(row, folder), lesion)
    except MvcnetError as error:
        return refusal(error.code, error.detail)  # a traceback would keep the mask alive


def _open_each(lesions: Mapping[int, LesionInScan | MvcnetError]) -> Iterator[OpenScan | Refusals]:
    by_scan: dict[tuple[Path, str | None], dict[int, Lesion]] = defaultdict(dict)
    for index, item in lesions.items():
        if isinstance(item, MvcnetError):
            yield {index: item}
        else:
            by_scan[item.scan, item.series_uid][index] = item.lesion
    for (path, series_uid), of_scan in by_scan.items():
        try:
            with open_scan(path, series_uid) as scan:
                yield OpenScan(scan, of_scan)
        except MvcnetError as error:
            yield dict.fromkeys(of_scan, error)


def _cut_opened(scans: Iterator[OpenScan | Refusals], side_mm: CubeSide) -> Iterator[CutsByIndex]:
    for opened in scans:
        if isinstance(opened, OpenScan):
            yield from opened.scan.cut_each(opened.lesions, side_mm)
        else:
            yield dict(opened)
