"""The HU between the voxels of a grid."""

import numpy as np

from mvcnet.geometry.grid import Grid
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
