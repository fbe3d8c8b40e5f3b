"""The ways in which a lesion is given to a model: as intended, and as things go wrong."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from mvcnet.geometry import AIR_HU, Array, Box, Region
from mvcnet_training.data.augmentation import thickened
from mvcnet_training.data.examples import SPHERE_DIAMETER, Example
from mvcnet_training.data.wrong_points import random_directions

# From a lesion and the way in which it was first given, to another way.
type Disturbance = Callable[[Example, Region, np.random.Generator], Region]

DIAMETER_GIVEN = "diameter given"
_NOISE_HU, _NOISE_GRAIN_MM = 100, 0.8


def as_intended(example: Example, has_outliner: bool, rng: np.random.Generator) -> Region:
    """A random point inside and no diameter; or, with no outliner, the centre and the diameter."""
    if not has_outliner:
        return example.as_whole_scan()
    return replace(example.as_whole_scan(), center_lps_mm=_inside(example, rng), diameter_mm=None)


def disturbances(examples: list[Example], has_outliner: bool) -> dict[str, Disturbance]:
    """Those that apply to these lesions and this model, by name."""
    found: dict[str, Disturbance] = {}
    if has_outliner and any(example.mask is not None for example in examples):
        found["another point inside"] = lambda e, r, rng: replace(r, center_lps_mm=_inside(e, rng))
    found["centre off by 2 mm"] = _off_center
    if has_outliner:
        found[DIAMETER_GIVEN] = partial(_with_diameter, 1)
    found["half the diameter given"] = partial(_with_diameter, 0.5)
    found["twice the diameter given"] = partial(_with_diameter, 2)
    if all(SPHERE_DIAMETER in example.numbers for example in examples):
        found["sphere diameter given"] = lambda e, r, _: replace(
            r, diameter_mm=e.numbers[SPHERE_DIAMETER]
        )
    return found | {
        "slices of 5 mm": lambda _, region, rng: thickened(region, 5, rng.random()),
        "the scan ends in the lesion": _ending_at_the_point,
        "HU shifted by +200": _with_values(lambda hu: hu + 200),
        "HU shifted by -200": _with_values(lambda hu: hu - 200),
        "HU scaled by 0.5": _with_values(lambda hu: hu * 0.5),
        "HU scaled by 1.5": _with_values(lambda hu: hu * 1.5),
        "HU clipped to -160 to 240": _with_values(lambda hu: np.clip(hu, -160, 240)),
        f"white noise of {_NOISE_HU} HU": partial(_noisy, 0),
        f"correlated noise of {_NOISE_HU} HU": partial(_noisy, _NOISE_GRAIN_MM),
    }


def _inside(example: Example, rng: np.random.Generator) -> Array:
    if example.mask is None:
        return example.region.center_lps_mm
    index, row, column = rng.choice(np.argwhere(example.mask >= example.mask.max() / 2))
    return example.region.grid.pixel_to_lps(index, column, row) + rng.uniform(-0.3, 0.3, 3)


def _off_center(example: Example, region: Region, rng: np.random.Generator) -> Region:
    center = example.region.center_lps_mm + 2 * random_directions(1, rng)[0]
    return replace(region, center_lps_mm=center)


def _with_diameter(
    factor: float, example: Example, region: Region, _: np.random.Generator
) -> Region:
    return replace(region, diameter_mm=factor * example.region.known_diameter_mm)


def _ending_at_the_point(_: Example, region: Region, rng: np.random.Generator) -> Region:
    slices, rows, columns = region.grid.shape
    index = region.grid.nearest_slice(region.center_lps_mm)[0]
    kept = (
        slice(0, max(2, index + 1)) if rng.random() < 0.5 else slice(min(index, slices - 2), slices)
    )
    box = Box(kept, slice(0, rows), slice(0, columns))
    return replace(region, voxels_hu=region.voxels_hu[box], grid=region.grid.crop(box))


def _with_values(change: Callable[[Array], Array]) -> Disturbance:
    return lambda _, region, __: replace(
        region, voxels_hu=np.maximum(change(region.voxels_hu), AIR_HU)
    )


def _noisy(grain_mm: float, _: Example, region: Region, rng: np.random.Generator) -> Region:
    white = rng.standard_normal(region.voxels_hu.shape, np.float32)
    noise = ndimage.gaussian_filter(white, grain_mm / np.array(region.grid.spacing_mm[::-1]))
    noisy = region.voxels_hu + _NOISE_HU * noise / noise.std()
    return replace(region, voxels_hu=np.maximum(noisy, AIR_HU))
