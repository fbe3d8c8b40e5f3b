"""Finds the places that are most easily taken for a lesion: vessels, their forks, and walls."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from scipy import ndimage

from mvcnet.geometry import Array
from mvcnet_training.data.fields import Block

Kind = Literal["vessel", "blob", "wall", "any"]
type Decoys = dict[Kind, Array]  # indexes into a block, points x 3

CLEARANCE_MM = 4.0  # a point nearer than this to a lesion may be meant for it
_LUNG_HU, _DENSE_HU = -600, -450
_SURROUNDINGS_MM = 13
_LEAST_BLOB_CONTRAST_HU = 130
_CUBE_MARGIN_MM = 5


def find_decoys(
    block: Block, lesions: Iterable[tuple[Array, float]], count: int, is_whole_scan: bool
) -> Decoys:
    """Draw up to `count` points of each kind, clear of the lesions' centres and radii."""
    voxels = block.voxels_hu
    allowed = _clear_of(block, lesions)
    is_lung = voxels < _LUNG_HU
    if is_whole_scan:
        planes = np.moveaxis(~is_lung, 2, 0)
        is_lung &= np.stack([ndimage.binary_fill_holes(plane) for plane in planes], 2)
    else:  # near a cube's faces, the padding would give a point away
        inner = tuple(slice(margin, -margin) for margin in _voxels(block, _CUBE_MARGIN_MM))
        is_inner = np.zeros_like(allowed)
        is_inner[inner] = True
        allowed &= is_inner
    size = _voxels(block, _SURROUNDINGS_MM)
    lung_share = ndimage.uniform_filter(is_lung.astype(np.float32), size)
    soft = np.clip(voxels, -900, 100)
    contrast = ndimage.gaussian_filter(soft, 1.2 / block.spacing_mm)
    contrast -= ndimage.uniform_filter(soft, size)
    is_peak = (contrast == ndimage.maximum_filter(contrast, 3)) & (
        contrast > _LEAST_BLOB_CONTRAST_HU
    )
    is_dense = voxels > _DENSE_HU
    weights: dict[Kind, Array] = {
        "vessel": is_dense & (lung_share > 0.55),
        "blob": (is_peak & (lung_share > 0.25)) * contrast**2,
        "wall": is_dense & (lung_share > 0.1),
        "any": np.where(is_dense | is_lung, np.float32(1), np.float32(0.15)),
    }
    rng = np.random.default_rng(0)
    return {kind: _drawn(weight * allowed, count, rng) for kind, weight in weights.items()}


def _voxels(block: Block, length_mm: float) -> Array:
    return np.asarray(np.maximum(1, np.round(length_mm / block.spacing_mm)).astype(int))


def _clear_of(block: Block, lesions: Iterable[tuple[Array, float]]) -> Array:
    is_clear = np.ones(block.voxels_hu.shape, bool)
    axes = np.indices(is_clear.shape, sparse=True)
    for center_lps_mm, radius_mm in lesions:
        center = np.linalg.solve(block.steps_lps_mm.T, center_lps_mm - block.origin_lps_mm)
        offsets_mm = [(axes[k] - center[k]) * block.spacing_mm[k] for k in range(3)]
        squares = [offsets.astype(np.float32) ** 2 for offsets in offsets_mm]
        is_clear &= squares[0] + squares[1] + squares[2] > (radius_mm + CLEARANCE_MM) ** 2
    return is_clear


def _drawn(weights: Array, count: int, rng: np.random.Generator) -> Array:
    places = np.flatnonzero(weights)
    if len(places):
        chances = weights.ravel()[places].astype(float)
        places = rng.choice(places, count, p=chances / chances.sum())
    return np.stack(np.unravel_index(places, weights.shape), 1)
