"""A lesion's outline as pixels of the scan's own slices."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mvcnet.geometry import Array, Grid, Point

_MARGIN_PIXELS = 2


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
    nearest = np.full(len(pixels), np.inf)
    is_inside = np.zeros(len(pixels), bool)
    for polygon in polygons:
        for start, edge in zip(polygon[:-1], np.diff(polygon, axis=0), strict=True):
            offsets = pixels - start
            along = np.clip(offsets @ edge / max(edge @ edge, 1e-12), 0, 1)
            nearest = np.minimum(nearest, np.hypot(*(offsets - along[:, None] * edge).T))
            if edge[1]:
                spans_row = (offsets[:, 1] < 0) != (offsets[:, 1] < edge[1])
                is_inside ^= spans_row & (offsets[:, 0] < offsets[:, 1] * edge[0] / edge[1])
    return np.where(is_inside, nearest, -nearest)
