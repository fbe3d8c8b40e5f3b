"""Fits the gate, with which a model that has no outliner abstains on wrong points."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import tqdm

from mvcnet.geometry import Array, Region, ViewSpec
from mvcnet_training.data.augmentation import augmented_views
from mvcnet_training.data.examples import Example
from mvcnet_training.data.wrong_points import Background, points_near
from mvcnet_training.networks.gate import Gate
from mvcnet_training.recipes.recipe import Augmentation

_VARIED = Augmentation(
    turn=True, thick_share=0.2, sharpness=0.5, noise_hu=20, diameter_scale=(0.65, 1.25)
)
_COPIES_A_LESION, _NEAR_A_LESION = 20, 24
_SCAN_POINTS_A_LESION = {"body": 8, "lung": 8, "anywhere": 1}
_MOST_STEPS, _BATCH_SIZE = 4000, 256
# How much worse it is to pass over a lesion than to answer for a wrong point.
_LESION_WEIGHT = 2.0


def train_gate(
    spec: ViewSpec, examples: Sequence[Example], backgrounds: Sequence[Background], seed: int
) -> Gate:
    """Teach a gate to tell these lesions from points beside them and in the whole scans."""
    torch.manual_seed(seed)
    gate, rng = Gate(spec), np.random.default_rng(seed)
    rows, kinds = [], []
    for is_lesion, region in _points(spec, examples, backgrounds, rng):
        rows.append(gate.features(*_tensors(*augmented_views(region, spec, _VARIED, rng))))
        kinds.append(is_lesion)
    fit_to_features(gate.layers, torch.cat(rows), torch.tensor(kinds).float(), _LESION_WEIGHT)
    return gate.eval()


def fit_to_features(layers: nn.Module, features: Tensor, truth: Tensor, weight: float) -> None:
    """Fit a few layers to say yes or no. A missed yes costs `weight` times a missed no."""
    steps = min(_MOST_STEPS, len(features) // 2)
    optimizer = torch.optim.AdamW(layers.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for batch in torch.randint(len(features), (steps, _BATCH_SIZE)):
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(
            layers(features[batch])[:, 0], truth[batch], pos_weight=torch.tensor(weight)
        ).backward()
        optimizer.step()
        schedule.step()


def _points(
    spec: ViewSpec,
    examples: Sequence[Example],
    backgrounds: Sequence[Background],
    rng: np.random.Generator,
) -> Iterator[tuple[bool, Region]]:
    """Regions to learn from, each with whether it is a lesion."""
    for example in tqdm(examples, "Lesions for the gate", disable=None, file=sys.stderr):
        region = example.region
        for shift in rng.normal(0, 0.7 + 0.05 * region.known_diameter_mm, (_COPIES_A_LESION, 3)):
            yield True, replace(region, center_lps_mm=region.center_lps_mm + shift)
        for near in points_near(region, _NEAR_A_LESION, rng):
            yield False, near
    diameters = [example.region.known_diameter_mm for example in examples]
    for background in tqdm(backgrounds, "Scans for the gate", disable=None, file=sys.stderr):
        for where, share in _SCAN_POINTS_A_LESION.items():
            count = max(50, share * len(examples) // len(backgrounds))
            points = background.random_points(where, count, rng)
            sizes = rng.choice(diameters, count)
            for found in filter(None, map(background.at, points, sizes, strict=True)):
                yield False, found.crop(2 * spec.cube_side_mm(found.diameter_mm))


def _tensors(views_hu: Array, diameter_mm: float) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(views_hu)[None], torch.tensor([float(diameter_mm)])
