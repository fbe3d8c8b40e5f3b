"""The HU between the voxels of a grid."""

from collections.abc import Sequence

import numpy as np

from mvcnet.geometry.grid import Grid, outer_faces
from mvcnet.geometry.points import Array, LpsArray

AIR_HU = -1024.0
_ALIGNED_PIXELS = 1e-4
_POINTS_AT_ONCE = 1 << 14  # so that the work stays in the processor's cache


def interpolate(
    grid: Grid, voxels_hu: Array, origin_lps_mm: LpsArray, offsets_lps_mm: Array
) -> Array:
    """Find the HU at offsets from an origin (3 x points, float32).

    Bilinear in the two nearest slices, and linear between them. Beyond the outer face of the last
    voxel is air.
    """
    starts = range(0, offsets_lps_mm.shape[1], _POINTS_AT_ONCE)
    parts = (offsets_lps_mm[:, start : start + _POINTS_AT_ONCE] for start in starts)
    return np.concatenate([_interpolate(grid, voxels_hu, origin_lps_mm, part) for part in parts])


def interpolate_lattice(
    grid: Grid, voxels_hu: Array, origin_lps_mm: LpsArray, offsets_zyx_mm: Sequence[Array]
) -> Array:
    """Find the HU, as `interpolate` does, at every combination of offsets along z, y and x.

    Most scans lie along those axes too. Then each axis is resampled alone, which takes a tenth of
    the time.
    """
    axes_mm = _axes_along_patient(grid)
    if axes_mm is None:
        points = np.meshgrid(*offsets_zyx_mm, indexing="ij", copy=False)
        offsets = np.array(points[::-1], np.float32).reshape(3, -1)
        return interpolate(grid, voxels_hu, origin_lps_mm, offsets).reshape(points[0].shape)
    axes = [
        _Resampling(axis_mm, origin + offsets)
        for axis_mm, origin, offsets in zip(
            axes_mm, origin_lps_mm[::-1], offsets_zyx_mm, strict=True
        )
    ]
    values = voxels_hu[tuple(axis.used for axis in axes)].astype(np.float32)
    # The axis that shrinks most goes first, and leaves least to do.
    for number in sorted(range(3), key=lambda number: axes[number].growth):
        values = axes[number].apply(values, number)
    z, y, x = (axis.is_beyond for axis in axes)
    values[z] = values[:, y] = values[:, :, x] = AIR_HU
    return values


def _axes_along_patient(grid: Grid) -> tuple[Array, Array, Array] | None:
    """The slices' z, the rows' y and the columns' x, if each depends on nothing else."""
    (across, *across_off), (down_x, down, down_z) = grid.pixel_steps_lps_mm.tolist()
    positions = grid.positions_lps_mm
    drift_mm = max(map(abs, (*across_off, down_x, down_z))) * max(grid.rows, grid.columns)
    shift_mm = np.abs(positions[:, :2] - positions[0, :2]).max()
    if max(drift_mm, shift_mm) > _ALIGNED_PIXELS * abs(across):
        return None
    x, y, _ = positions[0]
    return positions[:, 2], y + down * np.arange(grid.rows), x + across * np.arange(grid.columns)


class _Resampling:
    """Linear interpolation along one axis, from its voxels' places to the wanted ones."""

    def __init__(self, axis_mm: Array, wanted_mm: Array) -> None:
        if axis_mm[0] > axis_mm[-1]:
            axis_mm, wanted_mm = -axis_mm, -wanted_mm
        between = np.interp(wanted_mm, axis_mm, np.arange(len(axis_mm)))
        lower = np.minimum(between.astype(np.intp), len(axis_mm) - 2)
        start, last = sorted(lower[[0, -1]].tolist())
        self.used = slice(start, last + 2)
        self.growth = len(wanted_mm) / (last + 2 - start)
        self._lower, self._share = lower - start, (between - lower).astype(np.float32)
        first_mm, last_mm = outer_faces(axis_mm)
        self.is_beyond = (wanted_mm < first_mm) | (wanted_mm > last_mm)

    def apply(self, used_values: Array, axis: int) -> Array:
        lower, upper = (used_values.take(at, axis) for at in (self._lower, self._lower + 1))
        upper -= lower
        upper *= self._share.reshape(-1, *[1] * (2 - axis))
        upper += lower
        return np.asarray(upper)


def _interpolate(
    grid: Grid, voxels_hu: Array, origin_lps_mm: LpsArray, offsets_lps_mm: Array
) -> Array:
    slices, rows, columns = grid.shape
    to_grid = np.vstack([grid.normal, grid.lps_to_pixel.T]).astype(np.float32)
    moved = to_grid @ offsets_lps_mm
    depth, pixels = moved[0], moved[1:]
    origin_depth = grid.normal @ origin_lps_mm
    between = np.interp(depth, grid.depths_mm - origin_depth, np.arange(slices))
    near = np.minimum(between.astype(np.intp), slices - 2)
    origins = (origin_lps_mm - grid.positions_lps_mm) @ grid.lps_to_pixel
    origins = origins.T.astype(np.float32)
    if np.ptp(origins, axis=1).max() < _ALIGNED_PIXELS:
        lower, upper = _bilinear(voxels_hu, near, pixels + origins[:, :1], (0, rows * columns))
    else:
        (lower,), (upper,) = (
            _bilinear(voxels_hu, index, pixels + origins.take(index, axis=1), (0,))
            for index in (near, near + 1)
        )
    values: Array = lower + (upper - lower) * (between - near).astype(np.float32)
    first, last = (float(end - origin_depth) for end in grid.depth_range_mm)
    values[(depth < first) | (depth > last)] = AIR_HU
    return values


def _bilinear(
    voxels_hu: Array, slices: Array, pixels: Array, starts: tuple[int, ...]
) -> list[Array]:
    """Interpolate at the same pixels once for each offset into the flattened voxels."""
    _, rows, columns = voxels_hu.shape
    last = np.array([[columns - 1], [rows - 1]], np.float32)
    inside = np.minimum(np.maximum(pixels, 0), last)
    corner = np.minimum(np.floor(inside), last - 1)
    across, down = inside - corner
    column, row = corner.astype(np.int32)
    index = slices * (rows * columns) + (row * columns + column)
    outside = np.logical_or(*(np.abs(pixels - inside) > 0.5))
    flat = voxels_hu.ravel()
    found = []
    for start in starts:
        a, b, c, d = (flat[start + step :].take(index) for step in (0, 1, columns, columns + 1))
        top, bottom = a + (b - a) * across, c + (d - c) * across
        found.append(np.where(outside, np.float32(AIR_HU), top + (bottom - top) * down))
    return found
