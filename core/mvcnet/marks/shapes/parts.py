"""The connected parts of a mark, and the rules that outlines and voxels share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, Grid

MAX_PARTS = 2000
SAME_PLANE_MM = 0.05
PARALLEL_COSINE = 0.9999
# The widest section and the volume of a 3 mm ball, the smallest nodule that is reported.
_TINY_MM2, TINY_MM3 = 7.0, 14.0
SPECK_SHARE = 1 / 4
# A lesion's ragged edge leaves crumbs that are not quite tiny. They lie close, and under 5 mm.
_CRUMB_MM3, _CRUMB_SHARE, _CRUMB_REACH_MM = 65.0, 1 / 20, 3.0
_DEEP_ENOUGH_MM = 3.0


@dataclass(frozen=True, eq=False)
class Part:
    """One connected piece of a mark, which becomes one lesion."""

    center_lps_mm: Array
    diameter_mm: float | None = None
    volume_mm3: float | None = None
    height_mm: float = 0  # across its slices
    is_tiny: bool = False
    voxel_lps_mm: Array | None = None  # one of its voxels, if it has any


def unusable(reason: str) -> MvcnetError:
    """Make the error that passes over one mark, and leaves the others of its file."""
    return refusal(Code.INVALID_MARK, reason)


def check_part_count(count: int) -> None:
    """Give up on a mark that is too scattered to be measured part by part."""
    if count > MAX_PARTS:
        raise unusable(f"It falls into more than {MAX_PARTS} parts.")


def is_tiny(section_mm2: float, diameter_mm: float, volume_mm3: float, pixel_mm: float) -> bool:
    """Tell whether a part is smaller than a nodule, or its widest section one pixel wide."""
    return section_mm2 < max(_TINY_MM2, 1.05 * diameter_mm * pixel_mm) or volume_mm3 < TINY_MM3


def without_specks(parts: Sequence[Part]) -> list[Part]:
    """Drop the specks beside larger parts, and put the largest part first."""
    kept: list[Part] = []
    for part in sorted(parts, key=lambda part: -(part.volume_mm3 or 0)):
        if not any(_is_speck_beside(part, larger) for larger in kept):
            kept.append(part)
    return kept


def _is_speck_beside(part: Part, larger: Part) -> bool:
    volume_mm3, larger_mm3 = part.volume_mm3 or 0, larger.volume_mm3 or 0
    if part.is_tiny and volume_mm3 < SPECK_SHARE * larger_mm3:
        return True
    if volume_mm3 >= min(_CRUMB_MM3, _CRUMB_SHARE * larger_mm3):
        return False
    reach_mm = max(larger.diameter_mm or 0, larger.height_mm) / 2 + _CRUMB_REACH_MM
    return math.dist(part.center_lps_mm, larger.center_lps_mm) < reach_mm


def well_inside_mm(deepest_mm: float) -> float:
    """Say how far from its edge a point must be to lie well inside a part of this depth."""
    return min(2 / 3 * deepest_mm, _DEEP_ENOUGH_MM)


def connected_groups(count: int, links: Array) -> list[Array]:
    """Group the indexes below `count` by their links, which are given as 2 x n indexes."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(count, count))
    group_count, group_of = csgraph.connected_components(graph, directed=False)
    check_part_count(group_count)
    return [np.flatnonzero(group_of == group) for group in range(group_count)]


def planes_at(depths_mm: Array) -> tuple[Array, Array]:
    """Find the distinct depths among some, in rising order, and each one's index in them."""
    order = np.argsort(depths_mm, kind="stable")
    is_new = np.diff(depths_mm[order], prepend=-np.inf) > SAME_PLANE_MM
    plane_of = np.empty(len(order), int)
    plane_of[order] = np.cumsum(is_new) - 1
    return depths_mm[order][is_new], plane_of


def plane_thicknesses_mm(
    depths_mm: Array, normal: Array, grid: Grid, own_step_mm: float | None, longest_step_mm: float
) -> Array:
    """Work out how thick a slab each of a mark's planes stands for.

    Planes on the scan's neighbouring slices are as thick as those. A mark on a grid of its own,
    or on every second slice, has its usual gap, unless that is too long to be anything but the
    space between two lesions.
    """
    gaps_mm = np.sort(np.diff(depths_mm))
    cosine = float(normal @ grid.normal)
    local_mm = np.full(len(depths_mm), min(grid.spacing_mm))
    if abs(cosine) > PARALLEL_COSINE:
        in_scan_mm = depths_mm * np.sign(cosine)
        local_mm = np.interp(in_scan_mm, grid.depths_mm, np.gradient(grid.depths_mm))
        indexes = np.interp(in_scan_mm, grid.depths_mm, np.arange(grid.shape[0]))
        is_on_slices = np.abs(indexes - indexes.round()).max() < 0.1
        if is_on_slices and len(gaps_mm) and np.median(np.abs(np.diff(indexes))) < 1.6:
            return np.asarray(local_mm)
    usual_mm = gaps_mm[(len(gaps_mm) - 1) // 2] if len(gaps_mm) else math.inf
    if usual_mm <= 1.1 * max(longest_step_mm, local_mm.max()):
        return np.full(len(depths_mm), usual_mm)
    return np.full(len(depths_mm), own_step_mm) if own_step_mm else local_mm


def touches_next(depths_mm: Array, thicknesses_mm: Array) -> Array:
    """Tell for each plane but the last whether the next one follows with no slice between."""
    return np.asarray(np.diff(depths_mm) < 0.9 * (thicknesses_mm[:-1] + thicknesses_mm[1:]))
