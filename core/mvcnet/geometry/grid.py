"""Where the voxels of a stack of parallel slices lie in the patient."""

import math
import statistics
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from mvcnet.geometry.points import Array, LpsArray, PixelArray, Point

# Absorbs rounding, so that a crop is found to hold the very cube that it was cut for.
_ROUNDING = 1e-6
_MOST_SKEW = math.cos(math.radians(30))  # of the angle between rows and columns


class Box(NamedTuple):
    """A block of voxels; it indexes an array of slices, rows and columns."""

    slices: slice
    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, ...]:
        """How many slices, rows and columns it has."""
        return tuple(axis.stop - axis.start for axis in self)


@dataclass(frozen=True, eq=False)
class Grid:
    """Two or more slices in order of depth.

    Each has its own position, so gantry tilt and uneven steps need no special case.
    """

    positions_lps_mm: LpsArray  # slices x 3: the centre of each slice's first pixel
    pixel_steps_lps_mm: Array  # 2 x 3: the move to the next column, and to the next row
    thicknesses_mm: Array  # one a slice; 0 where unknown
    rows: int
    columns: int

    @property
    def shape(self) -> tuple[int, int, int]:
        """How many slices, rows and columns it has."""
        return len(self.positions_lps_mm), self.rows, self.columns

    @cached_property
    def normal(self) -> Array:
        """The unit normal of the slices, pointing from the first to the last."""
        normal = self._plane.normal
        travel = self.positions_lps_mm[-1] - self.positions_lps_mm[0]
        return -normal if normal @ travel < 0 else normal

    @cached_property
    def _plane(self) -> _Plane:
        return _plane_of(*self.pixel_steps_lps_mm.ravel().tolist())

    @cached_property
    def depths_mm(self) -> Array:
        """Each slice's place along the normal."""
        return np.asarray(self.positions_lps_mm @ self.normal)

    @property
    def lps_to_pixel(self) -> Array:
        """The 3 x 2 matrix that turns a move in the patient into one in columns and rows."""
        return self._plane.lps_to_pixel

    @cached_property
    def depth_range_mm(self) -> tuple[float, float]:
        """The outer faces of the first and the last slice."""
        return outer_faces(self.depths_mm)

    @cached_property
    def spacing_mm(self) -> Point:
        """The step between columns and between rows, and the median one between slices."""
        gaps_mm = self.depths_mm[1:] - self.depths_mm[:-1]
        return *self._plane.spacing_mm, statistics.median(gaps_mm.tolist())

    def pixel_to_lps(self, index: int, column: float, row: float) -> LpsArray:
        """Find where a pixel of one slice lies in the patient."""
        return np.asarray(self.positions_lps_mm[index] + (column, row) @ self.pixel_steps_lps_mm)

    def nearest_slice(self, point_lps_mm: LpsArray) -> tuple[int, PixelArray]:
        """The index of the slice nearest to a point, and the point's column and row in it."""
        index = int(np.abs(self.depths_mm - point_lps_mm @ self.normal).argmin())
        return index, (point_lps_mm - self.positions_lps_mm[index]) @ self.lps_to_pixel

    def contains(self, point_lps_mm: LpsArray) -> bool:
        """Whether a point lies within the outer faces of the voxels."""
        _, (column, row) = self.nearest_slice(point_lps_mm)
        first, last = self.depth_range_mm
        return bool(
            first <= point_lps_mm @ self.normal <= last
            and -0.5 <= column <= self.columns - 0.5
            and -0.5 <= row <= self.rows - 0.5
        )

    def bounds_lps_mm(self) -> tuple[LpsArray, LpsArray]:
        """The least and the greatest x, y and z of any voxel's centre."""
        pixels = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * (self.columns - 1, self.rows - 1)
        corners = self.positions_lps_mm[:, None] + pixels @ self.pixel_steps_lps_mm
        return corners.min(axis=(0, 1)), corners.max(axis=(0, 1))

    def cube_box(self, center_lps_mm: LpsArray, side_mm: float) -> tuple[Box, Array]:
        """The voxels needed to interpolate a cube along the patient's axes.

        Also returns, for both ends of slices, rows and columns (3 x 2), whether the cube
        passes beyond the grid there.
        """
        deep, across, down = ((side_mm / 2 - _ROUNDING) * unit for unit in self._plane.cube_spans)
        depth = float(center_lps_mm @ self.normal)
        first = int(self.depths_mm.searchsorted(depth - deep, side="right")) - 1
        last = int(self.depths_mm.searchsorted(depth + deep, side="left"))
        slices = _clipped(first, last, self.shape[0])
        pixels = (center_lps_mm - self.positions_lps_mm[slices]) @ self.lps_to_pixel
        columns, rows = pixels.T.tolist()
        left, right = math.floor(min(columns) - across), math.ceil(max(columns) + across)
        top, bottom = math.floor(min(rows) - down), math.ceil(max(rows) + down)
        box = Box(slices, _clipped(top, bottom, self.rows), _clipped(left, right, self.columns))
        ends = zip((first, top, left), (last, bottom, right), self.shape, strict=True)
        return box, np.array([(low < 0, high >= size) for low, high, size in ends])

    def crop(self, box: Box) -> Self:
        """The grid of the voxels in a box."""
        corner = (box.columns.start, box.rows.start) @ self.pixel_steps_lps_mm
        return replace(
            self,
            positions_lps_mm=self.positions_lps_mm[box.slices] + corner,
            thicknesses_mm=self.thicknesses_mm[box.slices],
            rows=box.shape[1],
            columns=box.shape[2],
        )

    def ends_touched(self, box: Box) -> Array:
        """Whether a box reaches the first and the last slice, row and column (3 x 2)."""
        return np.array([(a.start == 0, a.stop == n) for a, n in zip(box, self.shape, strict=True)])


class _Plane(NamedTuple):
    normal: Array
    lps_to_pixel: Array
    spacing_mm: tuple[float, float]
    cube_spans: Point  # the depth, columns and rows that a 1 mm cube along the patient's axes spans


@lru_cache(maxsize=64)
def _plane_of(*pixel_steps_lps_mm: float) -> _Plane:
    """What follows from the pixel steps alone, which the many crops of one scan share."""
    steps = np.reshape(pixel_steps_lps_mm, (2, 3))
    normal = np.cross(*steps)
    normal /= np.linalg.norm(normal)
    to_pixel = np.linalg.solve(steps @ steps.T, steps).T
    normal.flags.writeable = to_pixel.flags.writeable = False
    across, down = np.linalg.norm(steps, axis=1).tolist()
    columns, rows = np.abs(to_pixel).sum(axis=0).tolist()
    return _Plane(normal, to_pixel, (across, down), (float(np.abs(normal).sum()), columns, rows))


def outer_faces(centers_mm: Array) -> tuple[float, float]:
    """Where a line of voxels begins and ends: half a step beyond its first and last centre."""
    first, second, before_last, last = centers_mm[[0, 1, -2, -1]].tolist()
    return 1.5 * first - 0.5 * second, 1.5 * last - 0.5 * before_last


def _clipped(first: int, last: int, size: int) -> slice:
    """From `first` to `last` within `size`, and at least two wide, as interpolation needs."""
    start = min(max(first, 0), size - 2)
    return slice(start, max(min(last + 1, size), start + 2))


def is_sound(positions_lps_mm: LpsArray, pixel_steps_lps_mm: Array) -> bool:
    """Whether these numbers can describe slices of a body: finite, in scale, not degenerate."""
    across, down = pixel_steps_lps_mm.tolist()
    if not (np.abs(positions_lps_mm).max() < 1e6 and all(abs(mm) < 1e3 for mm in across + down)):
        return False
    lengths = math.hypot(*across), math.hypot(*down)
    if min(lengths) <= 1e-3:
        return False
    cosine = sum(a * b for a, b in zip(across, down, strict=True)) / math.prod(lengths)
    return bool(abs(cosine) < _MOST_SKEW)


def longest_chord(points_mm: Array) -> float:
    """The greatest distance between any two points of a flat outline, to 0.02%."""
    centered = points_mm - points_mm.mean(axis=0)
    plane = np.linalg.eigh(centered.T @ centered).eigenvectors[:, -2:]
    angles = np.linspace(0, np.pi, 90, endpoint=False)
    return float(np.ptp(centered @ plane @ [np.cos(angles), np.sin(angles)], axis=0).max())
