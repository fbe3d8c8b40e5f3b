"""The batches of a stage. Each follows from the seed and its step, whatever the ranks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset, get_worker_info

from mvcnet.geometry import Array, ViewSpec
from mvcnet_training.data.augmentation import augmented_views
from mvcnet_training.data.examples import Example
from mvcnet_training.fitting import ranks
from mvcnet_training.networks.classifier import Blueprint
from mvcnet_training.recipes.recipe import Stage

_KEPT_BYTES = 2 << 30  # of views that are the same in every epoch


class Batch(NamedTuple):
    """What one step trains on."""

    members: Array  # of the whole batch, over all ranks
    views: list[int]
    inputs: Array  # the views in HU, of this rank's share, as is the next; twice over if paired
    diameters_mm: Array
    is_embedded: bool = False  # then the inputs are the views' embeddings


class Batches(Dataset[Batch]):
    """A stage's batches by step. Given all the lesions' `embeddings`, it cuts no views."""

    def __init__(
        self,
        examples: Sequence[Example],
        blueprint: Blueprint,
        stage: Stage,
        seed: Sequence[int],
        embeddings: Array | None = None,
    ) -> None:
        self._examples, self._stage, self._seed = examples, stage, list(seed)
        self._spec = blueprint.recipe.views
        self._embeddings, self._share = embeddings, ranks.share()
        self._kept: dict[int, tuple[Array, float]] = {}
        self.per_epoch = max(1, round(len(examples) / stage.batch_size))

    def __len__(self) -> int:
        return max(self._stage.epochs * self.per_epoch, self._stage.min_steps)

    def _members(self, step: int) -> Array:
        epoch, index = divmod(step, self.per_epoch)
        order = np.random.default_rng([*self._seed, 0, epoch]).permutation(len(self._examples))
        return np.array_split(order, self.per_epoch)[index]

    def __getitem__(self, index: int) -> Batch:
        members, names = self._members(index), self._spec.names
        share = members[self._share]
        if self._embeddings is not None:
            sizes = np.array(
                [self._examples[m].region.known_diameter_mm for m in share], np.float32
            )
            return Batch(members, list(range(len(names))), self._embeddings[share], sizes, True)
        shuffled = np.random.default_rng([*self._seed, 1, index]).permutation(len(names))
        views = sorted(shuffled[: self._stage.views_per_step].tolist())
        spec = self._spec.model_copy(update={"names": tuple(names[view] for view in views)})
        views_hu, diameters_mm = zip(*(self._cut(m, spec, index) for m in share), strict=True)
        return Batch(members, views, np.stack(views_hu), np.array(diameters_mm, np.float32))

    def _cut(self, member: int, spec: ViewSpec, step: int) -> tuple[Array, float]:
        if member in self._kept:
            return self._kept[member]
        region, seed = self._examples[member].region, [*self._seed, 2, step, member]
        how = self._stage.augmentation
        cut = augmented_views(region, spec, how, np.random.default_rng(seed))
        if self._stage.is_paired:
            plain = how.model_copy(update={"thick_share": 0, "low_dose_share": 0})
            twin, _ = augmented_views(region, spec, plain, np.random.default_rng(seed))
            cut = np.concatenate([cut[0], twin]), cut[1]
        is_constant = not self._stage.is_augmented and spec == self._spec
        # Workers cut while the GPU computes, and each would keep its own copy.
        if is_constant and not get_worker_info() and len(self._kept) * cut[0].nbytes < _KEPT_BYTES:
            self._kept[member] = cut
        return cut


def targets_of(examples: Sequence[Example], blueprint: Blueprint) -> Array:
    """Lesions x (class shares, then standardised side tasks), with NaN where there is none."""
    classes, rating = blueprint.classes, blueprint.recipe.rating
    shares = np.full((len(examples), len(classes)), np.nan)
    if rating and set(rating.classes) != set(classes):
        rating = None
    for row, example in zip(shares, examples, strict=True):
        if rating and rating.steepness and rating.column in example.numbers:
            above = rating.steepness * (example.numbers[rating.column] - rating.midpoint)
            share = 1 / (1 + np.exp(-above))
            row[:] = [share if name == rating.classes[1] else 1 - share for name in classes]
        # A label that contradicts the rating, from pathology perhaps, overrules it.
        if example.label and not row[classes.index(example.label)] > 0.5:
            row[:] = [name == example.label for name in classes]
    side = np.full((len(examples), len(blueprint.side_tasks)), np.nan)
    for column, (task, (mean, deviation)) in enumerate(blueprint.side_task_scales.items()):
        side[:, column] = [(e.numbers.get(task, np.nan) - mean) / deviation for e in examples]
    return np.hstack([shares, side]).astype(np.float32)
