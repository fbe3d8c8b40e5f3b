"""Points that are not lesions, drawn from whole scans and from around the training lesions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from pathlib import Path

import numpy as np
from scipy import ndimage

from mvcnet.geometry import Array, Region, as_point
from mvcnet.marks import row_lesion
from mvcnet.scan import open_scan
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.schema import Lesion
from mvcnet.tables import (
    ALIASES,
    group_by_scan,
    has_center,
    read_table,
    scan_of,
    with_table_series,
)
from mvcnet_training.data.decoys import Decoys, find_decoys
from mvcnet_training.data.fields import Block

BESIDE_MM = 25.0
_CLEARANCE_MM = 5.0
_TISSUE_HU = -500
_WHOLE_SCAN_MM = 1e4
UNKNOWN_DIAMETER_MM = 30.0  # wrong points keep this clear of a lesion that has no size
_DECOYS_A_SCAN = 30_000
_STRAY_MM = 8.0  # how far wrong points are scattered around a mirrored lesion


@dataclass(frozen=True, eq=False)
class Background:
    """A whole scan, all of whose lesions are known."""

    patient: str
    scan: Region
    centers_lps_mm: Array
    diameters_mm: Array
    file_hash: bytes | None = None  # of the scan as read, where the table names its source

    @property
    def scan_hashes(self) -> set[bytes]:
        """All that the scan is known by."""
        return {self.scan.scan_hash, self.file_hash or self.scan.scan_hash}

    @cached_property
    def block(self) -> Block:
        """The scan, laid out for cutting the outliner's fields."""
        return Block.of(self.scan)

    @cached_property
    def decoys(self) -> Decoys:
        """Its vessels, walls and other places that may be taken for a lesion."""
        lesions = zip(self.centers_lps_mm, self.diameters_mm / 2, strict=True)
        return find_decoys(self.block, lesions, _DECOYS_A_SCAN, is_whole_scan=True)

    def at(self, point: Array, diameter_mm: float | None) -> Region | None:
        """The scan around a wrong point; None if that is outside the scan, or on a lesion."""
        distances = np.linalg.norm(self.centers_lps_mm - point, axis=1)
        is_clear = (distances > self.diameters_mm / 2 + _CLEARANCE_MM).all()
        if not (is_clear and self.scan.grid.contains(point)):
            return None
        return replace(
            self.scan, center_lps_mm=point, diameter_mm=diameter_mm and float(diameter_mm)
        )

    def random_points(self, where: str, count: int, rng: np.random.Generator) -> Array:
        """`where` is "body", "lung" (air within the body) or "anywhere"."""
        tissue = self.scan.voxels_hu > _TISSUE_HU
        body = np.array([ndimage.binary_fill_holes(plane) for plane in tissue])
        allowed = {"body": body, "lung": body & ~tissue, "anywhere": np.ones_like(body)}[where]
        chosen = rng.choice(np.flatnonzero(allowed if allowed.any() else body), count)
        indexes = zip(*np.unravel_index(chosen, body.shape), strict=True)
        return np.array(
            [self.scan.grid.pixel_to_lps(int(s), int(c), int(r)) for s, r, c in indexes]
        )

    def mistakes(
        self, diameters_mm: Sequence[float] | None, count: int, rng: np.random.Generator
    ) -> dict[str, list[Region]]:
        """The ways of being wrong that a model is scored on, with diameters drawn from these."""
        ways = {
            "on_a_vessel": self.block.to_lps(self.decoys["vessel"][:count]),
            "random_in_body": self.random_points("body", count, rng),
        }
        if len(self.centers_lps_mm):
            centers = rng.choice(self.centers_lps_mm, count // 2)
            scattered = centers + rng.uniform(-_STRAY_MM, _STRAY_MM, centers.shape)
            low, high = self.scan.grid.bounds_lps_mm()
            ways |= {
                "beside_a_lesion": centers + BESIDE_MM * random_directions(len(centers), rng),
                "mirrored": scattered * (-1, 1, 1) + (low[0] + high[0], 0, 0),
                "ras_as_lps": scattered * RAS_TO_LPS,
            }
        sizes = repeat(None) if diameters_mm is None else rng.choice(diameters_mm, count)
        return {
            way: list(filter(None, map(self.at, points, sizes, strict=False)))
            for way, points in ways.items()
        }


def load_backgrounds(table: Path) -> list[Background]:
    """Read a table of whole scans with all their lesions. A scan with none has a bare row."""
    rows = read_table(table, ("patient_id", ("scan", "series_uid")), ALIASES)
    backgrounds = []
    for group in group_by_scan(rows):
        first = rows[group[0]]
        placed = [rows[i] for i in group if has_center(rows[i]) or "mask" in rows[i].cells]
        lesions = [row_lesion(row, table.parent) for row in placed]
        with open_scan(*scan_of(first, table.parent)) as scan:
            centers = np.reshape(
                [scan.place(lesion, "").center_lps_mm for lesion in lesions], (-1, 3)
            )
            anywhere = Lesion(center_lps_mm=as_point(scan.grid.pixel_to_lps(0, 0, 0)))
            _, (whole,) = scan.cut([anywhere], lambda _: _WHOLE_SCAN_MM)
        diameters = np.array([lesion.diameter_mm or UNKNOWN_DIAMETER_MM for lesion in lesions])
        patient, named = first.text("patient_id"), with_table_series(whole, first)
        backgrounds.append(Background(patient, named, centers, diameters, whole.scan_hash))
    return backgrounds


def random_directions(count: int, rng: np.random.Generator) -> Array:
    """Unit vectors, evenly over the sphere."""
    vectors = rng.standard_normal((count, 3))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def points_near(region: Region, count: int, rng: np.random.Generator) -> Iterator[Region]:
    """Points beside a lesion. Its region is mirrored outwards, or padding would give them away."""
    nearest = region.known_diameter_mm / 2 + _CLEARANCE_MM
    if nearest >= BESIDE_MM:
        return
    grid = region.grid
    columns, rows, slices = (int(BESIDE_MM / spacing) for spacing in grid.spacing_mm)
    voxels = np.pad(region.voxels_hu, [(n, n) for n in (slices, rows, columns)], "reflect")
    positions = np.pad(
        grid.positions_lps_mm, [(slices, slices), (0, 0)], "reflect", reflect_type="odd"
    )
    mirrored = replace(
        grid,
        positions_lps_mm=positions - (columns, rows) @ grid.pixel_steps_lps_mm,
        thicknesses_mm=np.pad(grid.thicknesses_mm, slices, "edge"),
        rows=voxels.shape[1],
        columns=voxels.shape[2],
    )
    for direction in random_directions(count, rng):
        center = region.center_lps_mm + rng.uniform(nearest, BESIDE_MM) * direction
        yield replace(region, voxels_hu=voxels, grid=mirrored, center_lps_mm=center)
