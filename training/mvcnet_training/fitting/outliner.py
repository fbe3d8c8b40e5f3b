"""Fits the outliner to masks, and to points that are no lesion."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from mvcnet.geometry import Array
from mvcnet_training.data.examples import Example
from mvcnet_training.data.outliner_samples import Sampler, outlined_lesions
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.fitting import ranks
from mvcnet_training.fitting.loop import Schedule, fit_once, minimise, warm_cosine
from mvcnet_training.networks.outliner import OUTLINER_SPEC, Outliner, Unit, to_cells
from mvcnet_training.recipes.recipe import OutlinerTraining

_LESIONS_A_STEP, _WRONG_POINTS_A_STEP = 10, 8


class _Batches(Dataset[tuple[Array, Array]]):
    """Fields of lesions and then of wrong points, and the lesions' masks."""

    def __init__(self, sampler: Sampler, seed: int) -> None:
        self._sampler, self._seed, self._share = sampler, seed, ranks.share()

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        def generators(kind: int, count: int) -> list[np.random.Generator]:
            rows = range(count)[self._share] or range(1)
            return [np.random.default_rng([self._seed, index, kind, row]) for row in rows]

        lesions = map(self._sampler.lesion, generators(0, _LESIONS_A_STEP))
        fields_hu, masks = zip(*lesions, strict=True)
        wrong = map(self._sampler.wrong_point, generators(1, _WRONG_POINTS_A_STEP))
        return np.stack([*fields_hu, *wrong]), np.stack(masks)


class _Objective(nn.Module):
    def __init__(self, network: Outliner) -> None:
        super().__init__()
        self.network = network

    def forward(self, batch: Sequence[Tensor]) -> Tensor:
        fields_hu, masks = (part.to(ranks.device()) for part in batch)
        cells, presence = self.network.logits(fields_hu, len(masks))
        with torch.autocast(masks.device.type, enabled=False):
            outline_loss = _outline_loss(cells.float().flatten(1), to_cells(masks).flatten(1))
            return outline_loss + 0.5 * _presence_loss(presence.float(), masks)


def _outline_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Soft Dice, cross-entropy and the volumes' log ratio, with all lesions weighing alike."""
    shares, volumes = logits.sigmoid(), masks.sum(1)
    overlap = 2 * (shares * masks).sum(1) + 1
    dice = overlap / (shares.square().sum(1) + masks.square().sum(1) + 1)
    entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none").sum(1)
    log_volumes = (shares.sum(1) + 5).log(), (volumes + 5).log()
    volume_error = functional.smooth_l1_loss(*log_volumes, beta=0.1)
    return (1 - dice).mean() + 0.5 * (entropy / (volumes + 100)).log1p().mean() + 0.2 * volume_error


def _presence_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """A lesion that overflows its field looks like any tissue, and is judged in a wider one."""
    on_faces = masks.sum((1, 2, 3)) - masks[:, 1:-1, 1:-1, 1:-1].sum((1, 2, 3))
    weights = torch.ones_like(logits)
    weights[: len(masks)] = on_faces < 150
    is_lesion = torch.arange(len(logits), device=logits.device) < len(masks)
    return functional.binary_cross_entropy_with_logits(logits, is_lesion.float(), weights)


def train_outliner(
    training: OutlinerTraining,
    examples: Sequence[Example],
    scans: Sequence[Background],
    work_dir: Path,
    seed: int = 0,
    initial: Outliner | None = None,
) -> Outliner:
    """Train an outliner, or take it from `work_dir` if the same one was trained there before."""
    torch.manual_seed(seed)
    network = Outliner()
    history = hashlib.sha256(repr((training, seed)).encode())
    if initial is not None:
        network.load_state_dict(initial.state_dict())
        history.update(save(initial.state_dict()))
    masks = [example.mask for example in examples if example.mask is not None]
    history.update(repr([round(float(mask.sum(dtype=float)), 1) for mask in masks]).encode())
    for region in (*(e.region for e in examples), *(background.scan for background in scans)):
        history.update(region.voxels_hu[len(region.voxels_hu) // 2].tobytes())
    steps = max(training.min_steps, training.epochs * len(masks) // _LESIONS_A_STEP)

    def fit(state: Path) -> None:
        network.to(ranks.device())
        schedule = Schedule(
            "outliner",
            steps,
            lambda step: training.learning_rate * warm_cosine(step, steps),
            training.mixed_precision,
            max_gradient_norm=1,
        )
        batches = _Batches(Sampler(OUTLINER_SPEC, outlined_lesions(examples), scans), seed)
        minimise(_Objective(network), _optimizers(network), batches, schedule, state)

    fit_once(network, work_dir / f"outliner-{history.hexdigest()[:20]}.safetensors", fit)
    return network.eval()


def _optimizers(network: Outliner) -> list[torch.optim.Optimizer]:
    """Muon for the convolutions, which gives a short run better outlines than AdamW does."""
    matrices = [unit.weight for unit in network.modules() if isinstance(unit, Unit)]
    others = [weight for weight in network.parameters() if weight not in set(matrices)]
    return [
        torch.optim.Muon(matrices, weight_decay=0.03, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.01, fused=True),
    ]
