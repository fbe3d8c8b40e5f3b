"""The one way from a scan and its lesions to a diagnosis: cut, examine, complete.

Whoever holds the scan runs this: the gateway, the SDK, a command or the PACS node. They differ
only in their `Examiner`, which is a model in this process or a gateway over HTTP.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import CubeSide, Region, as_point
from mvcnet.marks import Marks
from mvcnet.model import Manifest
from mvcnet.scan import Policy, Scan, ScanSource, open_scan
from mvcnet.scan.base import CutLesion
from mvcnet.schema import (
    Diagnosis,
    Finding,
    Lesion,
    LesionResult,
    ModelIdentity,
    Options,
    Placement,
    ScanFacts,
)
from mvcnet.tables import Row, lesion_of, scan_of

if TYPE_CHECKING:
    from pydicom import Dataset

    from mvcnet.reports.dicom import Report

Targets = Sequence[Lesion] | Marks
CutsByIndex = dict[int, CutLesion | MvcnetError]


@dataclass(frozen=True)
class Cut:
    """Regions for the model, and what only the reader of their scan knows."""

    scan: ScanFacts
    placements: Sequence[Placement]
    regions: Sequence[Region]
    images: Sequence["Dataset"] = ()  # the header of each lesion's nearest image, for a report


@dataclass(frozen=True)
class Findings:
    """What a model found in each Region, and which model that was."""

    model: ModelIdentity
    lesions: Sequence[Finding]


class Examiner(Protocol):
    """A model with its library, in this process or behind a gateway. It sees only Regions."""

    @property
    def manifest(self) -> Manifest:
        """The model, as it was when it last answered."""

    def examine(self, regions: Sequence[Region], options: Options) -> Findings:
        """Run the model on each Region, and search for similar lesions."""


@dataclass(frozen=True)
class Outcome:
    """A diagnosis, and beside it the DICOM reports that were asked for."""

    diagnosis: Diagnosis
    reports: Sequence["Report"] = ()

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


def diagnose(
    examiner: Examiner,
    source: ScanSource,
    targets: Targets,
    options: Options,
    series_uid: str | None = None,
    policy: Policy | None = None,
    timed: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Outcome:
    """Diagnose lesions of one scan, and write their reports if `options` include them."""
    with_report = "report" in options.include
    with ExitStack() as cleanup:
        with timed("read"):
            scan, lesions = cleanup.enter_context(_opened(source, targets, series_uid, policy))
            cut = _cut(scan, lesions, examiner.manifest.likely_side_mm, with_report)
        findings = _unless_too_small(examiner, cut.regions, options)
        if findings is None:
            cut, findings = _one_by_one(examiner, scan, cut, options)
    diagnosis = _complete(cut, findings)
    if not with_report:
        return Outcome(diagnosis)
    from mvcnet.reports.dicom import build_reports  # highdicom is slow to load

    return Outcome(diagnosis, build_reports(diagnosis, examiner.manifest, cut.regions, cut.images))


def _unless_too_small(
    examiner: Examiner, regions: Sequence[Region], options: Options
) -> Findings | None:
    try:
        return examiner.examine(regions, options)
    except MvcnetError as error:
        if error.code != Code.REGION_TOO_SMALL:
            raise
    return None


def _one_by_one(examiner: Examiner, scan: Scan, cut: Cut, options: Options) -> tuple[Cut, Findings]:
    """Cut more for each lesion that needs it: it is larger than was likely, or the model is new."""
    regions, found = [], list[Finding]()
    for placement, region in zip(cut.placements, cut.regions, strict=True):
        findings = _unless_too_small(examiner, [region], options) if len(cut.regions) > 1 else None
        if findings is None:
            lesion = Lesion(
                center_lps_mm=placement.center_lps_mm, diameter_mm=placement.diameter_mm
            )
            _, (region,) = scan.cut([lesion], examiner.manifest.widest_side_mm)
            findings = examiner.examine([region], options)
        regions.append(region)
        found += findings.lesions
    assert findings is not None
    return replace(cut, regions=regions), Findings(findings.model, found)


def diagnose_regions(examiner: Examiner, regions: Sequence[Region], options: Options) -> Diagnosis:
    """Diagnose Regions that come without their scan. They are numbered from 1."""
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
    return _complete(Cut(scan, placements, regions), examiner.examine(regions, options))


def _complete(cut: Cut, findings: Findings) -> Diagnosis:
    pairs = zip(cut.placements, findings.lesions, strict=True)
    lesions = [LesionResult.of(placement, finding) for placement, finding in pairs]
    return Diagnosis(model=findings.model, scan=cut.scan, lesions=lesions)


def cut_lesions(
    source: ScanSource,
    targets: Targets,
    side_mm: CubeSide,
    series_uid: str | None = None,
    with_report: bool = False,
    policy: Policy | None = None,
) -> Cut:
    """Open a scan and cut a Region around each lesion."""
    with _opened(source, targets, series_uid, policy) as (scan, lesions):
        return _cut(scan, lesions, side_mm, with_report)


def _cut(scan: Scan, lesions: Sequence[Lesion], side_mm: CubeSide, with_report: bool) -> Cut:
    placements, regions = scan.cut(lesions, side_mm)
    images = [scan.image_header(place) for place in placements] if with_report else []
    return Cut(scan.facts, placements, regions, images)


@contextmanager
def _opened(
    source: ScanSource, targets: Targets, series_uid: str | None, policy: Policy | None
) -> Iterator[tuple[Scan, Sequence[Lesion]]]:
    """Marks that name their series choose it, where `series_uid` does not."""
    marked = targets.series_uid if isinstance(targets, Marks) and series_uid is None else None
    try:
        with open_scan(source, series_uid or marked, policy) as scan:
            lesions = targets.lesions_on(scan) if isinstance(targets, Marks) else targets
            if not lesions:
                raise refusal(Code.INVALID_LESION, "Give at least one lesion.")
            yield scan, lesions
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
    """Cut lesions of many scans, reading each scan once and going on past failures.

    Yields, a scan at a time, each lesion's cut or refusal under its index in `lesions`. Refusals
    that are given in place of a lesion come first.
    """
    by_scan: dict[tuple[Path, str | None], dict[int, Lesion]] = defaultdict(dict)
    for index, item in enumerate(lesions):
        if isinstance(item, MvcnetError):
            yield {index: item}
        else:
            by_scan[item.scan, item.series_uid][index] = item.lesion
    for (path, series_uid), of_scan in by_scan.items():
        try:
            with open_scan(path, series_uid) as scan:
                cuts = scan.cut_each(list(of_scan.values()), side_mm)
        except MvcnetError as error:
            cuts = [error] * len(of_scan)
        yield dict(zip(of_scan, cuts, strict=True))


def cut_rows(rows: Sequence[Row], folder: Path, side_mm: CubeSide) -> Iterator[CutsByIndex]:
    """Cut the lesions of a table's rows with `cut_many`. Their scans are under `folder`."""
    lesions: list[LesionInScan | MvcnetError] = []
    for row in rows:
        try:
            lesion = lesion_of(row)
            lesions.append(LesionInScan(*scan_of(row, folder), lesion))
        except MvcnetError as error:
            lesions.append(error)
    return cut_many(lesions, side_mm)
