"""A lesion's outline: its measurements, and its polygons on the scan's own slices."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mvcnet.geometry import Array, Grid, Point, as_point, interpolate
from mvcnet.schema import Measurements

# The least share of a voxel that counts as inside. Overlap with a majority is best just below half.
INSIDE = 0.45
# Readers measure between the outer corners of the pixels that they enclose, and follow spurs that
# their mean outline smooths away. These two make the outline's diameter agree with theirs.
_DIAMETER_SHARE, _CORNERS_MM = 0.25, 0.25
# Slices further apart than this make a lesion look larger than it is: by this factor times the
# excess over its diameter, on analytic balls and on real nodules alike.
_THIN_SLICES_MM, _SWELLING = 2.0, 0.27
_ANGLES = np.linspace(0, np.pi, 90, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True, eq=False)
class Outline:
    """A lesion in a field of cubic voxels along the patient's z, y and x."""

    shares: Array  # of each voxel that is inside
    voxels_hu: Array
    corner_lps_mm: Array  # the centre of the first voxel
    pitch_mm: float
    slice_step_mm: float  # of the scan

    @cached_property
    def _inside(self) -> Array:
        return self.shares >= INSIDE

    @cached_property
    def _spans(self) -> list[tuple[int, int]]:
        return spans(self._inside)

    @cached_property
    def inside_lps_mm(self) -> Array:
        """The centres of the voxels that are inside."""
        indexes = np.unravel_index(np.flatnonzero(self._inside), self.shares.shape)
        return np.asarray(self.corner_lps_mm + np.array(indexes[::-1]).T * self.pitch_mm)

    @cached_property
    def center_lps_mm(self) -> Array:
        """The centroid."""
        shares = self.shares.astype(float)
        axial = shares.sum(axis=0)
        profiles = axial.sum(axis=0), axial.sum(axis=1), shares.sum(axis=(1, 2))
        index = np.array([profile @ np.arange(len(profile)) for profile in profiles]) / axial.sum()
        return np.asarray(self.corner_lps_mm + index * self.pitch_mm)

    @property
    def extent_mm(self) -> float:
        """The longest side of the box that holds it."""
        return max(last + 1 - first for first, last in self._spans) * self.pitch_mm

    @property
    def size_mm(self) -> float:
        """The diameter, or the length from head to foot if that is more."""
        return max(self.measured.diameter_mm, self.extent_mm)

    @property
    def overflows(self) -> bool:
        """Whether it reaches a face of its field, and so may go on beyond it."""
        ends = zip(self._spans, self.shares.shape, strict=True)
        return any(first == 0 or last == count - 1 for (first, last), count in ends)

    @cached_property
    def measured(self) -> Measurements:
        """Its size, place and density."""
        long_mm, short_mm = self._axes_mm()
        return Measurements(
            center_lps_mm=as_point(self.center_lps_mm.round(2)),
            diameter_mm=round(long_mm, 2),
            short_axis_mm=round(short_mm, 2),
            volume_mm3=round(self._volume_mm3(), 1),
            mean_hu=round(float(self.voxels_hu[self._inside].mean())),
        )

    def _volume_mm3(self) -> float:
        seen_mm3 = float(self.shares.sum(dtype=float)) * self.pitch_mm**3
        excess_mm = max(0.0, self.slice_step_mm - _THIN_SLICES_MM)
        return seen_mm3 / (1 + _SWELLING * excess_mm / math.cbrt(6 * seen_mm3 / math.pi))

    def _axes_mm(self) -> tuple[float, float]:
        """The longest diameter in any axial plane, and the width across it in that plane."""
        planes = self.shares[self.shares.max(axis=(1, 2)) >= _DIAMETER_SHARE]
        # One picture of all the planes, a blank row apart, is traced faster than each alone.
        apart: Array = np.zeros(np.add(planes.shape, (0, 2, 0)))
        apart[:, 1:-1] = planes
        edge = np.vstack(_contours(apart.reshape(-1, apart.shape[2]), _DIAMETER_SHARE))
        edge = edge[np.argsort(edge[:, 1])]
        _, starts = np.unique(edge[:, 1] // apart.shape[1], return_index=True)
        reaches = _DIRECTIONS @ edge.T
        spreads = np.maximum.reduceat(reaches, starts, 1) - np.minimum.reduceat(reaches, starts, 1)
        widths = spreads[:, spreads.max(axis=0).argmax()]
        long = int(widths.argmax())
        across = widths[(long + len(_ANGLES) // 2) % len(_ANGLES)]
        return float(widths[long] * self.pitch_mm + _CORNERS_MM), float(
            across * self.pitch_mm + _CORNERS_MM
        )

    def shares_on(self, grid: Grid) -> Array:
        """The share inside at each voxel of another grid."""
        count = len(self.shares)
        own = Grid(
            self.corner_lps_mm + np.outer(np.arange(count), (0, 0, self.pitch_mm)),
            np.eye(3)[:2] * self.pitch_mm,
            np.zeros(count),
            *self.shares.shape[1:],
        )
        pixels = np.indices((grid.rows, grid.columns)).reshape(2, -1)[::-1].T
        offsets = (grid.positions_lps_mm - self.corner_lps_mm)[
            :, None
        ] + pixels @ grid.pixel_steps_lps_mm
        found = interpolate(
            own, self.shares, self.corner_lps_mm, offsets.reshape(-1, 3).T.astype(np.float32)
        )
        return np.maximum(found, 0).reshape(grid.shape)

    def polygons(self, grid: Grid) -> list[list[Point]]:
        """Closed polygons in LPS on the grid's slices. One that lies inside another is a hole."""
        reach_mm = np.abs(self.inside_lps_mm - self.center_lps_mm).max() + 2 * self.pitch_mm
        near = grid.crop(grid.cube_box(self.center_lps_mm, 2 * reach_mm)[0])
        shares = self.shares_on(near)
        # A small lesion between two thick slices is drawn where most of it is.
        level = INSIDE if shares.max() > INSIDE else shares.max() / 2
        return [
            [as_point(point) for point in (position + contour @ near.pixel_steps_lps_mm).round(3)]
            for position, plane in zip(near.positions_lps_mm, shares, strict=True)
            for contour in _contours(plane, level)
        ]


def spans(mask: Array) -> list[tuple[int, int]]:
    """The first and the last index at which a 3D mask is set, along each axis."""
    flattened = np.asarray(mask.any(axis=0))
    profiles = mask.any(axis=(1, 2)), flattened.any(axis=1), flattened.any(axis=0)
    return [(int(found[0]), int(found[-1])) for found in map(np.flatnonzero, profiles)]


def _contours(plane: Array, level: float) -> list[Array]:
    """Closed lines at one level, as columns and rows. Each ends on its first point."""
    from contourpy import contour_generator

    padded = np.zeros(np.add(plane.shape, 2))
    padded[1:-1, 1:-1] = plane
    lines = contour_generator(z=padded, line_type="Separate").lines(level - 1e-6)
    return [np.asarray(line) - 1 for line in lines]
