"""Tells one volume's anatomy from another's, however each is stored."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np

from mvcnet.geometry import AIR_HU, DENSEST_HU, Array

type Lattice = tuple[Array, ...]  # the chosen slices, rows and columns

_SMALL_VOXELS = 1 << 20
_MOST_VOXELS = 1 << 24
_LEAST_DISTINCT_VALUES = 16
# No scanner's axes lie square to this direction, or two of them equally along it.
_ASKEW = np.array([0.3137, 0.5281, 0.7891])


def lattices(shape: Sequence[int]) -> Iterator[Lattice]:
    """Yield the voxels to sample: a few, and then more in case those are all padding.

    Every axis is treated alike and from both ends, so a flip or a swap picks the same voxels.
    """
    if math.prod(shape) > _SMALL_VOXELS:
        yield tuple(_mirrored(size, size // 8, 8) for size in shape)
    count = max(shape) if math.prod(shape) <= _MOST_VOXELS else round(_MOST_VOXELS ** (1 / 3)) // 2
    yield tuple(_mirrored(size, 0, count) for size in shape)


def _mirrored(size: int, first: int, count: int) -> Array:
    half = np.linspace(first, (size - 1) // 2, min(count, size)).round().astype(int)
    return np.union1d(half, size - 1 - half)


def whole_hu(sample: Array) -> Array:
    """Round to what any type can hold, with all padding as air."""
    values = np.nan_to_num(sample.astype(np.float32), nan=AIR_HU)
    return np.asarray(values.clip(AIR_HU, DENSEST_HU).round().astype("<i2"))


def shows_anatomy(sample_hu: Array) -> bool:
    """Say whether a sample varies enough to be one patient's alone."""
    return len(np.unique(sample_hu)) >= _LEAST_DISTINCT_VALUES


def digest(sample_hu: Array, shape: Sequence[int], steps_lps_mm: Array) -> str:
    """Hash a sample after turning it to one order and direction of axes."""
    steps = steps_lps_mm[::-1]
    along = steps @ _ASKEW / np.linalg.norm(steps, axis=1)
    order = np.argsort(np.abs(along))
    turned = np.flip(sample_hu, tuple(np.flatnonzero(along < 0))).transpose(order)
    sizes = [int(shape[axis]) for axis in order]
    return f"{sizes} {hashlib.sha256(turned.tobytes()).hexdigest()}"
