"""Telling Hounsfield units from other numbers, by where air, fat and soft tissue lie.

Slices are sampled in small patches. A patch's mean has little noise, and its spread tells padding
(none) and edges (much) from the inside of a tissue. Values are refused only on evidence that no
real CT gives, so a small field that shows too little is let through.
"""

from collections.abc import Sequence

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import AIR_HU, DENSEST_HU, Array, Grid

_PATCH_PIXELS, _PATCHES_ACROSS = 4, 32
_WANTED_PATCHES, _LEAST_SLICES = 3000, 3
# A field of this width holds several tissues. A cube around a lesion may hold only one.
_WIDE_MM = 150
_AIR_TO_FAT_HU = (-1100, -50)
_FAT_HU = (-150, -45)
_SOFT_TISSUE_HU = (-200, 100)
_BELOW_AIR_HU = -1150
# A ceiling this high leaves tissue and calcium as they were, and scanners have one at 3071.
_HARMLESS_CEILING_HU = 1000
_HIGHEST_AIR_HU = -950


def judged_slices[T](slices: Sequence[T], grid: Grid) -> list[T]:
    """Pick the few slices, evenly spread, whose values are to be judged."""
    each = len(_patch_indexes(grid.rows)) * len(_patch_indexes(grid.columns))
    count = min(len(slices), max(_LEAST_SLICES, _WANTED_PATCHES // each))
    return [slices[(2 * turn + 1) * len(slices) // (2 * count)] for turn in range(count)]


def patches_of(plane: Array) -> Array:
    """Sample a whole slice: one row of pixels for each patch."""
    rows, columns = map(_patch_indexes, plane.shape)
    picked = plane[rows.ravel()][:, columns].reshape(*rows.shape, *columns.shape)
    return picked.swapaxes(1, 2).reshape(len(rows) * len(columns), -1)


def _patch_indexes(size: int) -> Array:
    side = min(size, _PATCH_PIXELS)
    count = min(size // side, _PATCHES_ACROSS)
    starts = np.arange(count) * (size - side) // max(count - 1, 1)
    return starts[:, None] + np.arange(side)


def check_hounsfield(patches: Sequence[Array], grid: Grid) -> None:
    """Refuse the slices that these patches come from, with the cause, if they cannot be HU."""
    pixels = np.concatenate(patches).astype(np.float32)
    pixels = pixels[(np.abs(pixels) < 1e15).all(axis=1)]  # some tools pad with NaN
    if not len(pixels):
        return
    across, down = np.linalg.norm(grid.pixel_steps_lps_mm, axis=1)
    is_wide = min(across * grid.columns, down * grid.rows) >= _WIDE_MM
    cause = _find_cause(pixels, is_wide)
    if cause:
        raise refusal(
            Code.NOT_HOUNSFIELD,
            f"The values near the lesion cannot be Hounsfield units: {cause}. Send the CT as the "
            "scanner made it, not shifted, windowed or normalised.",
        )


def clipped_hu(values: Array) -> Array:
    """Give HU as float32, with padding (-2000, -3024) raised to air before it can blend in."""
    if not np.isfinite(values).all():
        raise refusal(Code.NOT_HOUNSFIELD, "Voxels near the lesion are NaN or infinite.")
    return np.asarray(np.clip(values.astype(np.float32), AIR_HU, DENSEST_HU))


def _find_cause(pixels: Array, is_wide: bool) -> str | None:
    spreads = (pixels - pixels[:, :1]).std(axis=1)
    varies = spreads > 0
    if varies.mean() < 0.1:  # a drawn phantom, or slices of padding alone
        shows_air = _share(pixels, -np.inf, _AIR_TO_FAT_HU[1]) > 0.002
        return None if shows_air else _without_air_or_fat(pixels)
    # The fifth of the patches that vary most are taken for edges.
    calm = pixels[varies & (spreads <= np.quantile(spreads[varies], 0.8))]
    levels = calm.mean(axis=1)
    # Padding is no proof of air, and nor is a patch that lies half in it.
    is_padded = (pixels[~varies] == pixels.min()).any()
    unpadded = calm[(calm > pixels.min()).all(axis=1)] if is_padded else calm
    is_ct = len(unpadded) < 0.2 * len(calm) or _shows_tissue(pixels, unpadded, is_wide)
    return (
        _too_low(levels, is_wide)
        or (None if is_ct else _without_air_or_fat(unpadded))
        or _windowed(pixels)
        or (_shifted(levels) if is_wide else None)
    )


def _share(values: Array, low: float, high: float) -> float:
    return np.count_nonzero((values >= low) & (values <= high)) / values.size


def _shows_tissue(pixels: Array, calm: Array, is_wide: bool) -> bool:
    """Whether there is air, lung or fat, or else what could be the inside of one organ."""
    levels = calm.mean(axis=1)
    if _share(levels, *_AIR_TO_FAT_HU) >= 0.002:
        return True
    low, middle, high = np.quantile(calm, (0.005, 0.5, 0.995))
    if middle < -50 or high - low < 8 or _share(levels, 700, np.inf) > 0.05:
        return False  # normalised, or with soft tissue near 1000 as when it is stored
    if is_wide:
        return bool(low < 0 and middle <= 250)
    # Pictures, maps, MR and stored values have nothing below 0, but nor has an enhanced organ.
    least, most = pixels.min(), pixels.max()
    is_picture = least >= 0 and (most == 255 or (least == 0 and high > 100))
    is_stored_lung = low > -50 and high - low > 150 and most > max(900, middle + 650)
    return not (is_picture or is_stored_lung)


def _without_air_or_fat(pixels: Array) -> str:
    return (
        f"they run from {pixels.min():g} to {pixels.max():g}, padding aside, with no air or fat, "
        "as when they are normalised, are no CT, or lack their rescale intercept"
    )


def _too_low(levels: Array, is_wide: bool) -> str | None:
    """Padding that noise was added to lies below air too, but there is a body beside it."""
    below = _share(levels, -np.inf, _BELOW_AIR_HU)
    lacks_tissue = below >= (0.05 if is_wide else 0.4) and _share(levels, *_SOFT_TISSUE_HU) < 0.01
    lacks_gas = is_wide and below >= 0.45 and _share(levels, -1100, -600) < 0.03
    if lacks_tissue or lacks_gas:
        return (
            f"{below:.0%} of them lie far below air's -1000, as when the rescale intercept is "
            "applied twice"
        )
    return None


def _windowed(pixels: Array) -> str | None:
    """A window piles the values beyond it on its edge, next to values that were left alone."""
    low, high = float(pixels.min()), float(pixels.max())
    ends = [(high, -1)] if high < _HARMLESS_CEILING_HU else []
    ends += [(low, 1)] if low > _HIGHEST_AIR_HU else []
    for end, inwards in ends:
        distances = (pixels - np.float32(end)) * inwards
        piled = np.count_nonzero(distances == 0)
        near = distances[(distances > 0) & (distances <= 60)]
        _, counts = np.unique(near, return_counts=True)
        if len(counts) >= 3 and piled >= max(20, 0.001 * pixels.size, 3 * int(counts.max())):
            side = "above" if inwards < 0 else "below"
            return f"they are cut off {side} {end:g}, as by a window or by a shift after clipping"
    return None


def _shifted(levels: Array) -> str | None:
    """Find the darkest gas and the tissue a good way above it, and see where both lie."""
    levels = levels[levels > -1450]  # below this, only padding is left
    if len(levels) < 100:
        return None
    gas = float(np.quantile(levels, 0.02))
    tissue = levels[levels > gas + 650]
    if -700 < gas < -250 and _share(levels, gas - 100, gas + 100) >= 0.15:
        return f"air lies near {gas:.0f} and not -1000, as when they are shifted or scaled"
    if len(tissue) < 0.1 * len(levels):
        return None
    muscle = float(np.quantile(tissue, 0.85))
    # A field cropped to an enhanced heart has lung for its darkest gas, and little fat. But lung
    # makes no sharp peak as the air around a body does, and some muscle is left unenhanced.
    has_peak = gas > _HIGHEST_AIR_HU and _share(levels, gas - 15, gas + 15) >= 0.15
    lacks_fat = muscle > 100 and _share(tissue, *_FAT_HU) < 0.03
    lacks_muscle = gas > -880 and _share(tissue, _FAT_HU[0], 50) < 0.02
    is_raised = lacks_fat and (has_peak or lacks_muscle)
    is_lowered = np.quantile(levels, 0.1) < -1095 and muscle < -20
    if is_raised or is_lowered:
        return (
            f"air lies near {gas:.0f} and soft tissue near {muscle:.0f}, not -1000 and 40, as "
            "when they are shifted or mean-centred"
        )
    return None
