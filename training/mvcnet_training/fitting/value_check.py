"""Fits the check that tells HU from values that were shifted, rescaled or windowed."""

from collections.abc import Sequence

import numpy as np
import torch

from mvcnet.geometry import AIR_HU, Array
from mvcnet.model.outlining import cut_field
from mvcnet_training.data.degradation import noise, on_thick_slices
from mvcnet_training.data.examples import Example
from mvcnet_training.fitting.gate import fit_to_features
from mvcnet_training.networks.outliner import OUTLINER_SPEC
from mvcnet_training.networks.value_check import ValueCheck

_PAIRS_A_LESION = 8
# How much worse it is to pass over true HU than to answer for other values.
_HU_WEIGHT = 4.0


@torch.no_grad()
def _features(check: ValueCheck, examples: Sequence[Example], seed: int) -> torch.Tensor:
    """Rows of true HU and of wrong values, in turn."""
    rng, rows = np.random.default_rng(seed), []
    for example in examples:
        region = example.region
        level = OUTLINER_SPEC.level_for(region.diameter_mm or 0)
        pitch_mm = OUTLINER_SPEC.pitches_mm[level]
        field_hu = cut_field(region, region.center_lps_mm, pitch_mm, OUTLINER_SPEC.voxels)
        fields = []
        for _ in range(_PAIRS_A_LESION):
            true_hu = _as_another_scanner(field_hu, rng)
            # Beyond the scan's end is air, whatever was done to its values.
            fields += [
                np.where(field_hu > AIR_HU, f, AIR_HU) for f in (true_hu, _spoiled(true_hu, rng))
            ]
        stacked = np.maximum(np.stack(fields, dtype=np.float32), AIR_HU)
        rows.append(check.features(torch.from_numpy(stacked)))
    return torch.cat(rows)


def train_value_check(examples: Sequence[Example], seed: int) -> ValueCheck:
    """Learn what the HU around these lesions look like."""
    torch.manual_seed(seed)
    check = ValueCheck()
    features = _features(check, examples, seed)
    is_hu = (torch.arange(len(features)) % 2 == 0).float()
    fit_to_features(check.layers, features, is_hu, _HU_WEIGHT)
    return check.eval()


def _as_another_scanner(field_hu: Array, rng: np.random.Generator) -> Array:
    if rng.random() < 0.2:
        field_hu = on_thick_slices(field_hu, rng.uniform(2, 5), rng.random())
    if rng.random() < 0.1:  # a lung with no vessel in sight
        field_hu = np.where(field_hu < -500, np.median(field_hu), field_hu)
    noise_hu = rng.uniform(0, 15) if rng.random() < 0.6 else rng.uniform(15, 110)
    varied = field_hu * rng.uniform(0.96, 1.04) + rng.normal(0, 15)
    return np.asarray(varied + noise_hu * noise(field_hu.shape, rng))


def _spoiled(field_hu: Array, rng: np.random.Generator) -> Array:
    way = rng.random()
    if way < 0.55:
        return np.asarray(field_hu + rng.choice([-1, 1]) * (170 + rng.exponential(120)))
    if way < 0.9:
        return np.asarray(field_hu * np.exp(rng.choice([-1, 1]) * (0.3 + rng.exponential(0.25))))
    return np.asarray(np.clip(field_hu, rng.uniform(-600, -100), rng.uniform(150, 400)))
