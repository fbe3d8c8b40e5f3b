"""Views of a lesion as another scanner or another reader might have given them."""

from dataclasses import replace

import numpy as np

from mvcnet.geometry import AIR_HU, Array, Region, ViewSpec, cut_views
from mvcnet_training.data.degradation import noise
from mvcnet_training.recipes.recipe import Augmentation

_THICK_MM = (2.5, 5.0)
_LOW_DOSE_HU = (30, 120)


def augmented_views(
    region: Region, spec: ViewSpec, how: Augmentation, rng: np.random.Generator
) -> tuple[Array, float]:
    """The views, and the diameter to give with them.

    The pose is drawn first, so one seed gives the same pose under any other variations.
    """
    turn = _random_turn(rng) if how.turn else None
    region = replace(
        region,
        center_lps_mm=region.center_lps_mm + rng.normal(0, how.shift_mm, 3),
        diameter_mm=region.known_diameter_mm * rng.uniform(*how.diameter_scale),
    )
    if rng.random() < how.thick_share:
        region = thickened(region, rng.uniform(*_THICK_MM), rng.random())
    if how.low_dose_share and rng.random() < how.low_dose_share:
        added = rng.uniform(*_LOW_DOSE_HU) * noise(region.voxels_hu.shape, rng)
        region = replace(region, voxels_hu=np.maximum(region.voxels_hu + added, AIR_HU))
    views = cut_views(region, spec, turn)
    if how.sharpness:
        inner = views[:, 1:-1, 1:-1]
        around = views[:, :-2, 1:-1] + views[:, 2:, 1:-1] + views[:, 1:-1, :-2] + views[:, 1:-1, 2:]
        inner += rng.uniform(-how.sharpness, how.sharpness) * (inner - around / 4)
    if how.noise_hu:
        views += rng.uniform(0, how.noise_hu) * rng.standard_normal(views.shape, np.float32)
    return views, region.known_diameter_mm


def _random_turn(rng: np.random.Generator) -> Array:
    """Uniform over all rotations and reflections."""
    orthogonal, triangular = np.linalg.qr(rng.standard_normal((3, 3)))
    return np.asarray(orthogonal * np.sign(np.diag(triangular)))


def thickened(region: Region, thickness_mm: float, phase: float) -> Region:
    """Average the slices into thicker ones, which start `phase` of a slice before the first."""
    grid = region.grid
    first, last = grid.depth_range_mm
    faces = np.array([first, *(grid.depths_mm[1:] + grid.depths_mm[:-1]) / 2, last])
    starts = np.arange(first - phase * thickness_mm, last - 1e-3, thickness_mm)[:, None]
    overlap = np.minimum(faces[1:], starts + thickness_mm) - np.maximum(faces[:-1], starts)
    weights = np.maximum(overlap, 0)[overlap.max(axis=1) > 1e-3]
    if not 2 <= len(weights) < grid.shape[0]:
        return region
    weights /= weights.sum(axis=1, keepdims=True)
    return replace(
        region,
        voxels_hu=np.tensordot(weights.astype(np.float32), region.voxels_hu, axes=1),
        grid=replace(
            grid,
            positions_lps_mm=weights @ grid.positions_lps_mm,
            thicknesses_mm=np.full(len(weights), thickness_mm),
        ),
    )
