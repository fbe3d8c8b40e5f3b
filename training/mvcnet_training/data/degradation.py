"""A field of voxels as another scanner, kernel or dose might have given it."""

from functools import cache

import numpy as np
from scipy import ndimage

from mvcnet.geometry import Array

# Of slices, rows and columns, in voxels: from white noise to that of a smooth kernel.
_NOISE_SIGMAS = (0, 0, (0, 0.7, 0.7), 0.7, (0.5, 1, 1), 1, (1, 1.5, 1.5))
_NOISE_SIDE = 96


def noise(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Noise with a deviation of 1, white or correlated between neighbouring voxels."""
    bank = _noise_bank(int(rng.integers(len(_NOISE_SIGMAS))))
    for axis, size in enumerate(shape):
        start = int(rng.integers(max(1, _NOISE_SIDE - size)))
        if size <= _NOISE_SIDE:
            bank = bank[(slice(None),) * axis + (slice(start, start + size),)]
        else:
            bank = bank.take(np.arange(size), axis, mode="wrap")
    return bank


@cache
def _noise_bank(kind: int) -> Array:
    white = np.random.default_rng(kind).standard_normal((_NOISE_SIDE,) * 3, np.float32)
    smooth = ndimage.gaussian_filter(white, _NOISE_SIGMAS[kind], mode="wrap")
    return np.asarray(smooth / smooth.std())


def on_thick_slices(field_hu: Array, thickness_voxels: float, phase: float) -> Array:
    """Average a field's slices into thicker ones, and interpolate those back."""
    side, half = len(field_hu), thickness_voxels / 2
    thin = np.arange(side) + 0.5
    thick = np.arange(half - phase * thickness_voxels, side + half - 1e-3, thickness_voxels)[
        :, None
    ]
    overlap = np.maximum(
        1e-9, np.minimum(thin + 0.5, thick + half) - np.maximum(thin - 0.5, thick - half)
    )
    back = np.maximum(1e-9, 1 - np.abs(thin - thick) / thickness_voxels).T
    weights = _rows_adding_to_1(back) @ _rows_adding_to_1(overlap)
    return np.reshape(weights @ field_hu.reshape(side, -1), field_hu.shape)


def sharpened(field_hu: Array, amount: float) -> Array:
    """Sharpen each slice, or blur it if the amount is negative."""
    same = np.eye(len(field_hu), dtype=np.float32)
    weights = same + np.float32(amount) * (same - _blur(len(field_hu)))
    return np.asarray(weights @ field_hu @ weights.T)


@cache
def _blur(side: int) -> Array:
    distances = np.arange(side)[:, None] - np.arange(side)
    return _rows_adding_to_1(np.exp(-0.5 * (distances / 0.8) ** 2))


def _rows_adding_to_1(weights: Array) -> Array:
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
