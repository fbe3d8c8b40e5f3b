"""Fits the gate on lesions and wrong points."""

import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from mvcnet.geometry import Array, Region, ViewSpec, cut_views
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


class GateData:
    """Features of lesions and wrong points, by patient, so that every fold can draw on them."""

    def __init__(
        self,
        spec: ViewSpec,
        examples: Sequence[Example],
        backgrounds: Sequence[Background],
        seed: int,
    ) -> None:
        self._spec, self._seed, self._reader = spec, seed, Gate(spec)
        self._rng = rng = np.random.default_rng(seed)
        self._groups: list[tuple[str, bool, Tensor]] = []
        for example in tqdm(examples, "Lesions for the gate", disable=None, file=sys.stderr):
            region = example.region
            shifts = rng.normal(0, 0.7 + 0.05 * region.diameter_mm, (_COPIES_A_LESION, 3))
            copies = (replace(region, center_lps_mm=region.center_lps_mm + s) for s in shifts)
            self._add(example.patient, True, copies)
            self._add(example.patient, False, points_near(region, _NEAR_A_LESION, rng))
        diameters = [example.region.diameter_mm for example in examples]
        for background in tqdm(backgrounds, "Scans for the gate", disable=None, file=sys.stderr):
            for where, share in _SCAN_POINTS_A_LESION.items():
                count = max(50, share * len(examples) // len(backgrounds))
                points = background.random_points(where, count, rng)
                found = filter(None, map(background.at, points, rng.choice(diameters, count)))
                near = (r.crop(2 * spec.cube_side_mm(r.diameter_mm)) for r in found)
                self._add(background.patient, False, near)

    def _add(self, patient: str, is_lesion: bool, regions: Iterable[Region]) -> None:
        for region in regions:
            views, diameter = augmented_views(region, self._spec, _VARIED, self._rng)
            self._groups.append(
                (patient, is_lesion, self._reader.features(*_tensors(views, diameter)))
            )

    def fit(self, without_patients: Collection[str] = ()) -> Gate:
        _, kinds, rows = zip(
            *(g for g in self._groups if g[0] not in without_patients), strict=True
        )
        features, is_lesion = torch.cat(rows), torch.tensor(kinds).float()
        torch.manual_seed(self._seed)
        gate, steps = Gate(self._spec), min(_MOST_STEPS, len(rows) // 2)
        optimizer = torch.optim.AdamW(gate.parameters(), weight_decay=0.1)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
        for batch in torch.randint(len(rows), (steps, _BATCH_SIZE)):
            logits = gate.layers(features[batch])[:, 0]
            optimizer.zero_grad()
            functional.binary_cross_entropy_with_logits(
                logits, is_lesion[batch], pos_weight=torch.tensor(_LESION_WEIGHT)
            ).backward()
            optimizer.step()
            schedule.step()
        return gate.eval()


def _tensors(views_hu: Array, diameter_mm: float) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(views_hu)[None], torch.tensor([float(diameter_mm)])


@torch.no_grad()
def lesion_scores(gate: Gate, spec: ViewSpec, regions: Iterable[Region]) -> Array:
    return np.array([float(gate(*_tensors(cut_views(r, spec), r.diameter_mm))) for r in regions])
