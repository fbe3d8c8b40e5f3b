"""A scan: geometry now, pixels on demand."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import (
    Array,
    Box,
    CubeSide,
    Grid,
    LpsArray,
    Region,
    as_point,
    format_point,
    hash_scan,
)
from mvcnet.scan.policy import Policy
from mvcnet.schema import Lesion, Placement, ScanFacts

if TYPE_CHECKING:
    from pydicom import Dataset

RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])
_VOXELS_AT_ONCE = 2**25  # 128 MiB. Fewer would mean more passes over a compressed volume


def patient_center(lesion: Lesion) -> LpsArray | None:
    """The centre in LPS, unless it takes a scan to find it."""
    if lesion.center_ras_mm is not None:
        return np.asarray(lesion.center_ras_mm * RAS_TO_LPS)
    return None if lesion.center_lps_mm is None else np.array(lesion.center_lps_mm)


class CutLesion(NamedTuple):
    """Where a lesion lies in its scan, and the voxels around it."""

    placement: Placement
    region: Region


type CutsByIndex = dict[int, CutLesion | MvcnetError]


class _Plan(NamedTuple):
    placement: Placement
    box: Box

    @property
    def voxel_count(self) -> int:
        return math.prod(self.box.shape)


class Scan(ABC):
    """One CT scan, whose geometry is known and whose pixels are read on demand."""

    def __init__(self, grid: Grid, series_uid: str | None, policy: Policy) -> None:
        self.grid = grid
        self.series_uid = series_uid
        self.policy = policy
        self._identity = ""  # what tells this scan from others; known by the end of `read`

    @abstractmethod
    def read(self, boxes: Sequence[Box]) -> list[Array]:
        """The HU in each box. No slice is decoded twice."""

    @abstractmethod
    def check(self, box: Box) -> None:
        """Refuse a box whose slices do not show the anatomy once and without a gap."""

    @abstractmethod
    def _index_to_lps(self, lesion: Lesion) -> LpsArray:
        """Convert a centre that is given in pixels or voxels."""

    @abstractmethod
    def _with_index(self, placement: Placement) -> Placement:
        """Add the centre in the scan's own pixels or voxels."""

    def image_header(self, placement: Placement) -> Dataset:
        """The whole header of the image nearest to a lesion."""
        raise refusal(Code.REPORT_NEEDS_DICOM, "A DICOM report needs DICOM input, not a volume.")

    @property
    def facts(self) -> ScanFacts:
        """What a diagnosis says of the scan."""
        spacing_mm = as_point(np.round(self.grid.spacing_mm, 6))
        return ScanFacts(series_uid=self.series_uid, spacing_mm=spacing_mm)

    def cut(
        self, lesions: Sequence[Lesion], side_mm: CubeSide
    ) -> tuple[list[Placement], list[Region]]:
        """Place each lesion, and read the cube whose side `side_mm` gives for its diameter."""
        self.policy.limits.check_lesions(len(lesions))
        plans = []
        for number, lesion in enumerate(lesions, 1):
            name = lesion.id or str(number)
            try:
                plans.append(self._plan(lesion, name, side_mm))
            except MvcnetError as error:
                if len(lesions) == 1:
                    raise
                raise refusal(error.code, f"Lesion {name!r}: {error.detail}") from error
        return [plan.placement for plan in plans], self._regions(plans)

    def cut_each(self, lesions: Mapping[int, Lesion], side_mm: CubeSide) -> Iterator[CutsByIndex]:
        """Cut any number of lesions, in groups that fit in memory, and go on past refusals.

        A group's lesions lie at similar depths, so that few slices are read for two groups.
        """
        plans = {}
        for index, lesion in lesions.items():
            try:
                plans[index] = self._plan(lesion, lesion.id or str(index + 1), side_mm)
            except MvcnetError as error:
                yield {index: error}
        most = min(_VOXELS_AT_ONCE, self.policy.limits.max_region_voxels)
        group: list[int] = []
        voxel_count = 0
        for index in sorted(plans, key=lambda index: plans[index].box.slices.start):
            if group and voxel_count + plans[index].voxel_count > most:
                yield self._read_group(group, plans)
                group, voxel_count = [], 0
            group.append(index)
            voxel_count += plans[index].voxel_count
        if group:
            yield self._read_group(group, plans)

    def _read_group(self, group: Sequence[int], plans: Mapping[int, _Plan]) -> CutsByIndex:
        try:
            regions = self._regions([plans[index] for index in group])
        except MvcnetError as error:
            # A volume is sound or not as a whole; a damaged image harms only the lesions near it.
            if len(group) == 1 or self.series_uid is None:
                return dict.fromkeys(group, refusal(error.code, error.detail))
        else:
            pairs = zip(group, regions, strict=True)
            return {index: CutLesion(plans[index].placement, region) for index, region in pairs}
        half = len(group) // 2
        return self._read_group(group[:half], plans) | self._read_group(group[half:], plans)

    def _plan(self, lesion: Lesion, name: str, side_mm: CubeSide) -> _Plan:
        placement = self.place(lesion, name)
        box, _ = self.grid.cube_box(np.array(placement.center_lps_mm), side_mm(lesion.diameter_mm))
        self.check(box)
        return _Plan(placement, box)

    def _regions(self, plans: Sequence[_Plan]) -> list[Region]:
        self.policy.limits.check_regions(sum(plan.voxel_count for plan in plans))
        crops = self.read([plan.box for plan in plans])
        return [
            Region(
                voxels,
                self.grid.crop(box),
                self.grid.ends_touched(box),
                hash_scan(self._identity),
                np.array(placement.center_lps_mm),
                placement.diameter_mm,
            )
            for (placement, box), voxels in zip(plans, crops, strict=True)
        ]

    def place(self, lesion: Lesion, name: str) -> Placement:
        """Find a lesion's centre in each frame that the scan has, or refuse one outside."""
        center = patient_center(lesion)
        if center is None:
            center = self._index_to_lps(lesion)
        if not self.grid.contains(center):
            raise refusal(Code.CENTER_OUTSIDE_SCAN, self._explain_outside(lesion, center))
        return self._with_index(
            Placement(id=name, center_lps_mm=as_point(center), diameter_mm=lesion.diameter_mm)
        )

    def _explain_outside(self, lesion: Lesion, center_lps_mm: LpsArray) -> str:
        slices, rows, columns = self.grid.shape
        spans = zip("xyz", *self.grid.bounds_lps_mm(), strict=True)
        text = (
            f"The centre, LPS {format_point(center_lps_mm)} mm, is outside the scan, which spans "
            + ", ".join(f"{axis} {low:.1f} to {high:.1f}" for axis, low, high in spans)
            + f" mm in {slices} slices of {columns} x {rows} pixels."
        )
        given = lesion.center_lps_mm or lesion.center_ras_mm
        if given:
            if self.grid.contains(center_lps_mm * RAS_TO_LPS):
                other = "center_ras_mm" if lesion.center_lps_mm else "center_lps_mm"
                return f"{text} As {other} it would be inside."
            if all(0 <= at < size for at, size in zip(given, (columns, rows, slices), strict=True)):
                other = "center_pixel" if self.series_uid else "center_voxel"
                return f"{text} If these are indexes, give them as {other}."
        elif lesion.center_voxel and self.grid.contains(np.array(lesion.center_voxel)):
            return f"{text} As center_lps_mm it would be inside."
        return f"{text} Check the frame of the coordinates, and that this is the lesion's scan."
