"""A lesion's outline as pixels of the scan's own slices."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mvcnet.geometry import Array, Grid, Point

_MARGIN_PIXELS = 2
_PAIRS_AT_ONCE = 1 << 15  # of a pixel and an edge; more would leave the processor's cache


def voxels_inside(outline: Sequence[Sequence[Point]], volume_mm3: float, grid: Grid) -> Array:
    """Find the voxels that lie deepest in an outline, as many as make up its measured volume.

    Simply filling the polygons would miss that volume: it is corrected for thick slices, and a
    small lesion has few pixels. Returns each voxel's slice, row and column (voxels x 3).
    """
    by_slice = defaultdict(list)
    for polygon in map(np.array, outline):
        index, _ = grid.nearest_slice(polygon[0])
        by_slice[index].append((polygon - grid.positions_lps_mm[index]) @ grid.lps_to_pixel)
    voxels, depths = [], []
    for index, polygons in by_slice.items():
        pixels = _pixels_around(np.vstack(polygons), grid)
        voxels.append(np.column_stack([np.full(len(pixels), index), pixels[:, ::-1]]))
        depths.append(_depths_inside(pixels, polygons))
    deepest_first = np.vstack(voxels)[np.argsort(-np.concatenate(depths), kind="stable")]
    pixel_mm2 = np.linalg.norm(np.cross(*grid.pixel_steps_lps_mm))
    totals_mm3 = np.cumsum(np.gradient(grid.depths_mm)[deepest_first[:, 0]] * pixel_mm2)
    return np.asarray(deepest_first[: np.abs(totals_mm3 - volume_mm3).argmin() + 1])


def _pixels_around(corners: Array, grid: Grid) -> Array:
    """The column and row of each pixel in the box around these corners."""
    left, top = np.maximum(corners.min(axis=0) - _MARGIN_PIXELS, 0).astype(int)
    ends = np.minimum(corners.max(axis=0) + _MARGIN_PIXELS + 1, (grid.columns, grid.rows))
    right, bottom = ends.astype(int)
    return np.asarray(np.mgrid[left:right, top:bottom].reshape(2, -1).T)


def _depths_inside(pixels: Array, polygons: Sequence[Array]) -> Array:
    """Each pixel's distance to the nearest edge, negative outside the polygons and in holes."""
    starts = np.vstack([polygon[:-1] for polygon in polygons]).astype(np.float32)
    ends = np.vstack([polygon[1:] for polygon in polygons]).astype(np.float32)
    across, down = (ends - starts).T
    squared_lengths = np.maximum(across**2 + down**2, 1e-12)
    slopes = np.divide(across, down, out=np.zeros_like(down), where=down != 0)
    depths = []
    for some in np.array_split(pixels, len(pixels) * len(starts) // _PAIRS_AT_ONCE + 1):
        columns, rows = some.T[:, :, None].astype(np.float32)
        right, below = columns - starts[:, 0], rows - starts[:, 1]
        along = np.clip((right * across + below * down) / squared_lengths, 0, 1)
        nearest = np.sqrt(((right - along * across) ** 2 + (below - along * down) ** 2).min(axis=1))
        crosses = ((below < 0) != (rows < ends[:, 1])) & (right < below * slopes)
        depths.append(np.where(crosses.sum(axis=1) % 2, nearest, -nearest))
    return np.concatenate(depths)
