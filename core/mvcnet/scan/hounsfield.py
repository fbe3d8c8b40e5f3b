"""Telling Hounsfield units from other numbers."""

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import AIR_HU, DENSEST_HU, Array

# Every CT slice shows some air, lung or fat. MR, windowed pictures, normalised arrays and
# values that lack their intercept show none.
_AIR_TO_FAT_HU = (-1100, -50)
_LEAST_SHARE = 0.002


def check_hounsfield(slices: Array) -> None:
    """Refuse slices, or rows from edge to edge, whose values cannot be HU."""
    sample = slices[..., :: max(1, slices.shape[-2] // 64), :: max(1, slices.shape[-1] // 64)]
    low, high = _AIR_TO_FAT_HU
    if np.mean((sample >= low) & (sample <= high)) < _LEAST_SHARE:
        raise refusal(
            Code.NOT_HOUNSFIELD,
            f"The values near the lesion run from {sample.min():g} to {sample.max():g} with no "
            "air or fat, so they cannot be Hounsfield units. Send the CT as the scanner made it, "
            "not windowed or normalised.",
        )


def clipped_hu(values: Array) -> Array:
    """Give HU as float32, with padding (-2000, -3024) raised to air before it can blend in."""
    if not np.isfinite(values).all():
        raise refusal(Code.NOT_HOUNSFIELD, "Voxels near the lesion are NaN or infinite.")
    return np.asarray(np.clip(values.astype(np.float32), AIR_HU, DENSEST_HU))
