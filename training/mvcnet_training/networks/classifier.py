"""MVCNet: an encoder and a projector for each view, and a head that adds up the views' terms."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mvcnet.model.wording import Attribute
from mvcnet_training.recipes.recipe import Architecture, Part, Recipe

_MAX_SEARCH_SIZE = 128
APPEARANCE_SIZE = 32
CORE_HU_SIZE = 3  # the mean, the maximum and the deviation
_CORE_SHARE = 3 / 16  # of a view's side: 6 mm of the shipped model's 32
# The scale of each part of the search vector, before `narrowing` weighs them.
_SCORE_WEIGHT, _SIDE_TASK_WEIGHT, _APPEARANCE_WEIGHT = 0.06, 0.08, 0.15


class Blueprint(Part):
    """All that fixes the shapes of a network's weights."""

    recipe: Recipe
    classes: tuple[str, ...]
    side_tasks: tuple[str, ...] = ()
    side_task_scales: dict[str, tuple[float, float]] = Field(
        default={}, description="Mean and deviation"
    )

    @property
    def attributes(self) -> dict[str, Attribute]:
        """The side tasks that the model gives out, by their column."""
        described = self.recipe.attributes.items()
        return {column: one for column, one in described if column in self.side_task_scales}


class Encoder(nn.Module):
    """One view in HU (batch x pixels x pixels) to its embedding."""

    low: Tensor
    width: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        low, high = torch.tensor(architecture.hu_windows).T[:, :, None, None]
        self.register_buffer("low", low.clone(), persistent=False)
        self.register_buffer("width", high - low, persistent=False)
        self.inner = slice(architecture.border_pixels, -architecture.border_pixels or None)
        self.uses_core_hu = architecture.uses_core_hu
        self.layers = nn.Sequential()
        channels = len(architecture.hu_windows)
        for block in architecture.blocks:
            shape = block.kernel, block.stride, block.padding
            self.layers.append(nn.Conv2d(channels, block.channels, *shape, bias=False))
            # Pooling before the ReLU gives the same result from a quarter of the values.
            pooling = [nn.MaxPool2d(3, 2)] if block.pool else []
            self.layers.extend(
                [nn.BatchNorm2d(block.channels), *pooling, nn.ReLU(inplace=not block.pool)]
            )
            channels = block.channels

    def forward(self, view_hu: Tensor) -> Tensor:
        windowed = ((view_hu[:, None, self.inner, self.inner] - self.low) / self.width).clamp(0, 1)
        features: Tensor = self.layers(windowed)
        if not self.uses_core_hu:
            return features.flatten(1)
        return torch.cat([features.flatten(1), _core_hu(view_hu).to(features.dtype)], 1)


def _core_hu(view_hu: Tensor) -> Tensor:
    """The mean, maximum and deviation at the centre, in thousands of HU and with no window."""
    pixels = view_hu.shape[1]
    border = int(pixels * (1 - _CORE_SHARE) / 2)
    core = view_hu[:, border : pixels - border, border : pixels - border].flatten(1) / 1000
    mean = core.mean(1, keepdim=True)
    deviation = (core - mean).square().mean(1, keepdim=True).sqrt()
    return torch.cat([mean, core.amax(1, keepdim=True), deviation], 1)


def projector(sizes: Sequence[int]) -> nn.Module:
    """The layers between an embedding and the contrastive loss; only training keeps them."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(sizes):
        layers.extend([nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()])
    return layers[:-2]


class Verdict(NamedTuple):
    """The head's outputs, under the names that the manifest gives them."""

    probabilities: Tensor
    search_vector: Tensor
    view_scores: Tensor  # batch x views x classes; with the base scores they add up to the logits
    base_scores: Tensor  # the bias and the diameter's term
    attributes: Tensor


class Head(nn.Module):
    """One linear layer over the concatenated embeddings, kept as a block for each view."""

    appearance: Tensor
    narrowing: Tensor  # from the parts of the search vector to the vector
    attribute_scales: Tensor

    def __init__(self, blueprint: Blueprint, embedding_size: int) -> None:
        super().__init__()
        self.classes = len(blueprint.classes)
        self.uses_diameter = blueprint.recipe.architecture.uses_diameter
        outputs = self.classes + len(blueprint.side_tasks)
        views = len(blueprint.recipe.views.names)
        self.weight = nn.Parameter(torch.zeros(views, embedding_size, outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.diameter_weight = nn.Parameter(torch.zeros(self.classes))
        self.register_buffer("appearance", torch.randn(embedding_size, APPEARANCE_SIZE))
        size = self.classes + outputs + APPEARANCE_SIZE + 1
        narrowing = (
            torch.eye(size) if size <= _MAX_SEARCH_SIZE else torch.randn(size, _MAX_SEARCH_SIZE)
        )
        self.register_buffer("narrowing", narrowing)
        attributes = blueprint.attributes
        self._attribute_columns = [self.classes + blueprint.side_tasks.index(c) for c in attributes]
        scales = [(*blueprint.side_task_scales[c], *one.scale) for c, one in attributes.items()]
        self.register_buffer(
            "attribute_scales", torch.tensor(scales).reshape(-1, 4).T, persistent=False
        )

    def terms(
        self, embeddings: Tensor, diameter_mm: Tensor, blocks: Sequence[int] | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Each view's term and the base term, for the classes and then the side tasks."""
        per_view = (embeddings.transpose(0, 1) @ self.weight[blocks]).transpose(0, 1)
        size = (diameter_mm[:, None] / 10).log() * self.diameter_weight * float(self.uses_diameter)
        base = self.bias + functional.pad(size, (0, len(self.bias) - self.classes))
        return per_view / embeddings.shape[1], base

    @torch.no_grad()
    def scale_scores(self, factor: float) -> None:
        """Multiply the classes' logits, as calibration does."""
        for parameter in (self.weight, self.bias, self.diameter_weight):
            parameter[..., : self.classes] *= factor

    def search_parts(self, embeddings: Tensor, diameter_mm: Tensor) -> Tensor:
        """The probabilities, the scores, the side tasks, the appearance, and a constant."""
        per_view, base = self.terms(embeddings, diameter_mm)
        total = per_view.sum(1) + base
        scores = total[:, : self.classes]
        parts = [
            scores.softmax(1) - 1 / self.classes,
            _SCORE_WEIGHT * (scores - scores.mean(1, keepdim=True)),
            _SIDE_TASK_WEIGHT * total[:, self.classes :],
            _APPEARANCE_WEIGHT * functional.normalize(embeddings.mean(1) @ self.appearance),
            torch.ones_like(scores[:, :1]),
        ]
        return torch.cat(parts, 1)

    def forward(self, embeddings: Tensor, diameter_mm: Tensor) -> Verdict:
        per_view, base = self.terms(embeddings, diameter_mm)
        total = per_view.sum(1) + base
        mean, deviation, low, high = self.attribute_scales
        return Verdict(
            total[:, : self.classes].softmax(1),
            functional.normalize(self.search_parts(embeddings, diameter_mm) @ self.narrowing),
            per_view[:, :, : self.classes],
            base[:, : self.classes],
            (mean + deviation * total[:, self._attribute_columns]).clamp(low, high),
        )


class MVCNet(nn.Module):
    """The classifier: an encoder for each view, and the head."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        views, architecture = blueprint.recipe.views, blueprint.recipe.architecture
        self.uses_core_hu = architecture.uses_core_hu
        self.encoders = nn.ModuleList(Encoder(architecture) for _ in views.names)
        with torch.no_grad():
            blank = torch.zeros(1, views.pixels, views.pixels)
            self.embedding_size: int = self.encoders[0].eval()(blank).shape[1]
        self.head = Head(blueprint, self.embedding_size)

    def embed(self, views_hu: Tensor, encoders: Sequence[int] | None = None) -> Tensor:
        """Batch x views x size. `encoders` says which encoder reads each view."""
        encoders = encoders or range(len(self.encoders))
        if len(set(encoders)) == 1:
            together: Tensor = self.encoders[encoders[0]](views_hu.flatten(0, 1))
            return together.view(*views_hu.shape[:2], -1)
        return torch.stack([self.encoders[e](views_hu[:, v]) for v, e in enumerate(encoders)], 1)

    @torch.no_grad()
    def copy_first_view(self) -> None:
        """End a tied stage: every view starts from what the first encoder learned."""
        for encoder in list(self.encoders)[1:]:
            encoder.load_state_dict(self.encoders[0].state_dict())
        self.head.weight[1:] = self.head.weight[0]
