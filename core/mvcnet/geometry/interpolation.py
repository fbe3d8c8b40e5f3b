"""The HU between the voxels of a grid."""

from typing import NamedTuple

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


def interpolate_cube(
    grid: Grid, voxels_hu: Array, center_lps_mm: LpsArray, pitch_mm: float, count: int
) -> Array:
    """Find the HU, as `interpolate` does, in a cube of voxels along the patient's z, y and x.

    Most scans lie along those axes too. Then each axis is resampled alone, by a matrix product,
    which takes a tenth of the time.
    """
    steps_mm = (np.arange(count) - (count - 1) / 2) * pitch_mm
    axes_mm = _axes_along_patient(grid)
    if axes_mm is None:
        offsets = np.stack(np.meshgrid(*[steps_mm.astype(np.float32)] * 3, indexing="ij")[::-1])
        values = interpolate(grid, voxels_hu, center_lps_mm, offsets.reshape(3, -1))
        return values.reshape(count, count, count)
    z, y, x = (
        _resampling(axis_mm, middle + steps_mm)
        for axis_mm, middle in zip(axes_mm, center_lps_mm[::-1], strict=True)
    )
    # Stacks of small products, which BLAS does not spread over threads.
    in_planes = y.weights @ (voxels_hu[z.used, y.used, x.used] @ x.weights.T)
    cube = np.empty((count, count, count), np.float32)
    np.matmul(z.weights, in_planes.swapaxes(0, 1), out=cube.swapaxes(0, 1))
    cube[z.is_beyond] = cube[:, y.is_beyond] = cube[:, :, x.is_beyond] = AIR_HU
    return cube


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


class _Resampling(NamedTuple):
    """Linear interpolation along one axis."""

    used: slice  # of the voxels
    weights: Array  # places x used voxels
    is_beyond: Array  # whether each place lies outside all voxels


def _resampling(axis_mm: Array, wanted_mm: Array) -> _Resampling:
    if axis_mm[0] > axis_mm[-1]:
        axis_mm, wanted_mm = -axis_mm, -wanted_mm
    indexes = np.arange(len(axis_mm))
    between = np.interp(wanted_mm, axis_mm, indexes)
    lowest, highest = sorted((int(between[0]), int(between[-1])))
    used = slice(lowest, highest + 2)
    weights = np.maximum(1 - np.abs(between[:, None] - indexes[used]), 0).astype(np.float32)
    first, last = outer_faces(axis_mm)
    return _Resampling(used, weights, (wanted_mm < first) | (wanted_mm > last))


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
