"""Runs a network in PyTorch on regions, as the gateway runs its export."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from mvcnet.geometry import Array, Region, cut_views
from mvcnet_training.networks.classifier import MVCNet

_BATCH_SIZE = 32


class Predictions(NamedTuple):
    """A row for each lesion."""

    embeddings: Array
    probabilities: Array
    search_vectors: Array


@torch.no_grad()
def predict(network: MVCNet, regions: Sequence[Region]) -> Predictions:
    """Classify Regions at their own centres and diameters."""
    network.eval()
    device, spec = network.head.bias.device, network.blueprint.recipe.views
    parts = []
    for start in range(0, len(regions), _BATCH_SIZE):
        batch = regions[start : start + _BATCH_SIZE]
        views_hu = torch.from_numpy(np.stack([cut_views(region, spec) for region in batch]))
        embeddings = network.embed(views_hu.to(device))
        diameters_mm = torch.tensor(
            [float(region.known_diameter_mm) for region in batch], device=device
        )
        verdict = network.head(embeddings, diameters_mm)
        parts.append((embeddings, verdict.probabilities, verdict.search_vector))
    return Predictions(*(torch.cat(part).cpu().numpy() for part in zip(*parts, strict=True)))
