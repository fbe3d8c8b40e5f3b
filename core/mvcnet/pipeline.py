"""What the reader of a scan does before and after the model: the SDK and the gateway share it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.marks import Marks
from mvcnet.model import Manifest
from mvcnet.scan import Policy, ScanSource, open_scan
from mvcnet.schema import Diagnosis, Lesion, Options, Placement, ScanFacts

if TYPE_CHECKING:
    from pydicom import Dataset

Targets = Sequence[Lesion] | Marks


@dataclass(frozen=True)
class Cut:
    """Regions for the model, and what only the reader of their scan knows."""

    scan: ScanFacts
    placements: Sequence[Placement]
    regions: Sequence[Region]
    images: Sequence["Dataset"] = ()  # the header of each lesion's nearest image, for a report

    def complete(self, diagnosis: Diagnosis, manifest: Manifest) -> Diagnosis:
        lesions = [
            lesion.model_copy(update=dict(placement))
            for lesion, placement in zip(diagnosis.lesions, self.placements, strict=True)
        ]
        diagnosis = diagnosis.model_copy(update={"scan": self.scan, "lesions": lesions})
        if self.images:
            from mvcnet.reports.dicom import build_reports

            diagnosis.reports = build_reports(diagnosis, manifest, self.regions, self.images)
        return diagnosis


def cut_lesions(
    source: ScanSource,
    targets: Targets,
    side_mm: Callable[[float], float],
    series_uid: str | None = None,
    with_report: bool = False,
    policy: Policy | None = None,
) -> Cut:
    """Marks that name their series choose it, where `series_uid` does not."""
    marked = targets.series_uid if isinstance(targets, Marks) and series_uid is None else None
    try:
        with open_scan(source, series_uid or marked, policy) as scan:
            lesions = targets.lesions_on(scan) if isinstance(targets, Marks) else targets
            if not lesions:
                raise refusal(Code.INVALID_LESION, "Give at least one lesion.")
            placements, regions = scan.cut(lesions, side_mm)
            images = [scan.image_header(place) for place in placements] if with_report else []
            return Cut(scan.facts, placements, regions, images)
    except MvcnetError as error:
        if marked and error.code == Code.SERIES_NOT_FOUND:
            raise refusal(
                Code.MARK_ON_OTHER_SCAN,
                f"The marks were made on the series {marked}. Send that one.",
            ) from error
        raise


def for_regions(options: Options) -> Options:
    """A report needs the patient's headers, so whoever holds the scan writes it."""
    kept = tuple(extra for extra in options.include if extra != "report")
    return options.model_copy(update={"include": kept})
