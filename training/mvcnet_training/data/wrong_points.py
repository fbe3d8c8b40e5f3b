"""Points that are not lesions, drawn from whole scans and from around the training lesions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from mvcnet.geometry import Array, Region
from mvcnet.scan import open_scan
from mvcnet.scan.base import RAS_TO_LPS
from mvcnet.tables import group_by_scan, lesion_of, read_lesion_table, scan_of

BESIDE_MM = 25.0
_CLEARANCE_MM = 5.0
_TISSUE_HU = -500
_WHOLE_SCAN_MM = 1e4


@dataclass(frozen=True, eq=False)
class Background:
    """A whole scan, all of whose lesions are known."""

    patient: str
    scan: Region
    centers_lps_mm: Array
    diameters_mm: Array

    def at(self, point: Array, diameter_mm: float) -> Region | None:
        """None where the point is outside the scan, or on a lesion."""
        distances = np.linalg.norm(self.centers_lps_mm - point, axis=1)
        is_clear = (distances > self.diameters_mm / 2 + _CLEARANCE_MM).all()
        if not (is_clear and self.scan.grid.contains(point)):
            return None
        return replace(self.scan, center_lps_mm=point, diameter_mm=float(diameter_mm))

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
        self, diameters_mm: Sequence[float], count: int, rng: np.random.Generator
    ) -> dict[str, list[Region]]:
        """The three ways of being wrong that a model is scored on."""
        body = self.random_points("body", count, rng)
        lesions = rng.integers(len(self.diameters_mm), size=count)
        beside = self.centers_lps_mm[lesions] + BESIDE_MM * random_directions(count, rng)
        ways = {
            "random_in_body": (body, rng.choice(diameters_mm, count)),
            "beside_a_lesion": (beside, self.diameters_mm[lesions]),
            "ras_as_lps": (self.centers_lps_mm * RAS_TO_LPS, self.diameters_mm),
        }
        return {way: list(filter(None, map(self.at, *pair))) for way, pair in ways.items()}


def load_backgrounds(table: Path) -> list[Background]:
    """Read a table of whole scans, each with all its lesions."""
    rows = read_lesion_table(table, also_required=("patient_id",))
    backgrounds = []
    for group in group_by_scan(rows):
        first, lesions = rows[group[0]], [lesion_of(rows[index]) for index in group]
        with open_scan(*scan_of(first, table.parent)) as scan:
            centers = np.array([scan.place(lesion, "").center_lps_mm for lesion in lesions])
            _, (whole,) = scan.cut(lesions[:1], lambda _: _WHOLE_SCAN_MM)
        diameters = np.array([lesion.diameter_mm for lesion in lesions])
        backgrounds.append(Background(first.text("patient_id"), whole, centers, diameters))
    return backgrounds


def random_directions(count: int, rng: np.random.Generator) -> Array:
    """Unit vectors, evenly over the sphere."""
    vectors = rng.standard_normal((count, 3))
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))


def points_near(region: Region, count: int, rng: np.random.Generator) -> Iterator[Region]:
    """Points beside a lesion. Its region is mirrored outwards, or padding would give them away."""
    nearest = region.diameter_mm / 2 + _CLEARANCE_MM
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
