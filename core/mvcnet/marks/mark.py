"""A mark, apart from its file's format, and its place on a scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import as_point
from mvcnet.marks.shapes import Shape, center_and_diameter
from mvcnet.scan import Scan
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import Lesion


@dataclass(frozen=True)
class Origin:
    """What a DICOM mark says of the scan that it was made on."""

    series_uids: frozenset[str]
    frame_of_reference_uid: str | None

    def matches(self, scan: Scan) -> bool:
        """Tell whether this is that scan: by its series, or else by its frame of reference."""
        if not isinstance(scan, DicomScan):
            return False
        if self.series_uids:
            return scan.series_uid in self.series_uids
        return self.frame_of_reference_uid in (
            None,
            scan.frames[0].text(tags.FRAME_OF_REFERENCE_UID),
        )


@dataclass(frozen=True, eq=False)
class Mark:
    """One named thing that somebody drew, segmented or listed."""

    name: str
    shapes: Sequence[Shape] = ()
    diameter_mm: float | None = None  # where the file states it
    terms: Sequence[str] = ()  # its codes and their meanings
    origin: Origin | None = None
    segment: tuple[str, int] | None = None  # the SEG instance and segment that it is, or refers to
    lesion: Lesion | None = None  # a table's row, which is one already

    def on(self, scan: Scan, default_diameter_mm: float | None) -> Lesion:
        """Turn the mark into a lesion of the scan, or refuse it if it was made on another."""
        is_row_on_volume = self.lesion and not scan.series_uid
        if self.origin and not self.origin.matches(scan) and not is_row_on_volume:
            raise self._on_other_scan()
        if self.lesion:
            return self.lesion
        if not self.shapes:
            raise refusal(
                Code.INVALID_MARK,
                f"The mark {self.name!r} has its place in a SEG that was not given. Send that too.",
            )
        center, size = center_and_diameter([self._in_lps(shape, scan) for shape in self.shapes])
        diameter_mm = self.diameter_mm or size or default_diameter_mm
        if diameter_mm is None:
            raise refusal(
                Code.INVALID_MARK, f"The mark {self.name!r} has no size. Give diameter_mm."
            )
        try:
            return Lesion(
                id=self.name[:200] or None,
                center_lps_mm=as_point(center.round(4)),
                diameter_mm=round(diameter_mm, 2),
            )
        except MvcnetError as error:
            raise refusal(Code.INVALID_MARK, f"The mark {self.name!r}: {error.detail}") from error

    def _in_lps(self, shape: Shape, scan: Scan) -> Shape:
        if shape.sop_instance_uid is None:
            return shape
        assert isinstance(scan, DicomScan)
        images = scan.frames_named(None, shape.sop_instance_uid, shape.frame_number)
        if len(images) != 1:
            raise self._on_other_scan()
        points = np.add(images[0].position_lps_mm, shape.points @ scan.grid.pixel_steps_lps_mm)
        return replace(shape, points=points)

    def _on_other_scan(self) -> MvcnetError:
        return refusal(
            Code.MARK_ON_OTHER_SCAN,
            f"The mark {self.name!r} was made on another scan. Send the DICOM series that it "
            "refers to.",
        )


@dataclass(frozen=True)
class Marks:
    """The marks of a request's annotation files, not yet placed on a scan."""

    marks: Sequence[Mark]
    default_diameter_mm: float | None = None

    @property
    def series_uid(self) -> str | None:
        """The one series that all the DICOM marks name, if there is one."""
        named = {
            uid for m in self.marks if m.origin and not m.lesion for uid in m.origin.series_uids
        }
        return named.pop() if len(named) == 1 else None

    @property
    def missing_segmentations(self) -> set[str]:
        """The instance UIDs of the SEGs that reports refer to, and that were not given."""
        return {mark.segment[0] for mark in self.marks if mark.segment and not mark.shapes}

    def lesions_on(self, scan: Scan) -> list[Lesion]:
        """Turn the marks into lesions of the scan."""
        if not self.marks:
            raise refusal(Code.INVALID_MARK, "The annotations mark no place in a scan.")
        scan.policy.limits.check_lesions(len(self.marks))
        return [mark.on(scan, self.default_diameter_mm) for mark in self.marks]
