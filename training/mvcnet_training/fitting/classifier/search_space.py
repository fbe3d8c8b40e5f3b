"""Fits the search vector to the training lesions, so that its cosines mean something.

After it, unrelated lesions have a similarity near 0, and only look-alikes come near 1.
"""

from collections.abc import Sequence

import numpy as np
import torch

from mvcnet.geometry import Array
from mvcnet_training.data.examples import Example
from mvcnet_training.networks.classifier import APPEARANCE_SIZE, MVCNet
from mvcnet_training.networks.predict import predict

# Each part's share of the vector's variance.
_CLASS_SHARE, _SIDE_TASK_SHARE, _APPEARANCE_SHARE = 0.1, 0.6, 0.3
# A constant part keeps the cosine near to a distance. It gives unrelated lesions this much.
_BASE_SIMILARITY = 0.2


@torch.no_grad()
def fit_search_space(network: MVCNet, examples: Sequence[Example]) -> None:
    """Centre the search vector's parts, and weigh the prediction against the appearance."""
    head, regions = network.head, [example.region for example in examples]
    embeddings = torch.from_numpy(predict(network, regions).embeddings).to(head.bias.device)
    diameters_mm = embeddings.new_tensor([region.known_diameter_mm for region in regions])
    parts = head.search_parts(embeddings, diameters_mm).double().cpu().numpy()
    mean = parts.mean(axis=0)
    centered, size = parts - mean, parts.shape[1]
    predicted = slice(size - APPEARANCE_SIZE - 1)
    classes, side_tasks = slice(head.classes), slice(2 * head.classes, predicted.stop)
    appearance = slice(predicted.stop, size - 1)
    # Appearance counts only for what the prediction does not already say.
    known = centered[:, predicted]
    ridge = 1e-3 * len(parts) * np.diag(known.var(axis=0) + 1e-9)
    restated = np.linalg.solve(known.T @ known + ridge, known.T @ centered[:, appearance])
    weights = np.eye(size)
    weights[predicted, appearance] = -restated
    scales = np.zeros(size)
    for part, share in (
        (classes, _CLASS_SHARE),
        (side_tasks, _SIDE_TASK_SHARE),
        (appearance, _APPEARANCE_SHARE),
    ):
        scales[part] = np.sqrt(share / (_variance(centered @ weights[:, part]) + 1e-12))
    weights *= scales
    weights[-1] -= mean @ weights  # the last part is always 1
    typical = np.median(np.square(parts @ weights).sum(axis=1))
    weights[-1, -1] = np.sqrt(typical * _BASE_SIMILARITY / (1 - _BASE_SIMILARITY)) + 1e-6
    head.narrowing.copy_(head.narrowing.new_tensor(weights) @ head.narrowing)


def _variance(columns: Array) -> float:
    return float(columns.var(axis=0).sum())
