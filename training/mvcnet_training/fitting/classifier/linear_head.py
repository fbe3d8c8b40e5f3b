"""Fits the head as one penalised regression, which suits tens or hundreds of labels."""

from collections.abc import Sequence

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet_training.data.examples import Example
from mvcnet_training.networks.classifier import CORE_HU_SIZE, MVCNet
from mvcnet_training.networks.predict import predict

# The penalty is the same for all features, so a group with a larger spread is trusted more.
# The diameter and the core's HU have 1 each; these are of a whole embedding, and of one output.
_EMBEDDING_SPREAD, _OUTPUT_SPREAD = 1.6, 0.4
_LEAST_DEVIATION = 1e-3  # below it, a feature is as good as constant
_NEVER = -30.0  # the score of a class that no training lesion has


@torch.no_grad()
def fit_linear_head(
    network: MVCNet, examples: Sequence[Example], penalty: float, initial: MVCNet | None
) -> None:
    """Regress the labels on the embeddings, the size, the core's HU and `initial`'s outputs.

    Each of those is linear in what the head reads, so the result is an ordinary head.
    """
    head, classes = network.head, network.blueprint.classes
    labelled = [example for example in examples if example.label]
    truth = [classes.index(example.label) for example in labelled if example.label]
    if len(set(truth)) < 2:
        raise refusal(Code.INVALID_TABLE, "The lesions that can be trained on have only one class.")
    embeddings = predict(network, [example.region for example in labelled]).embeddings
    embeddings = embeddings.astype(float)
    learned = network.embedding_size - CORE_HU_SIZE * network.uses_core_hu
    spread = _EMBEDDING_SPREAD / _deviation(embeddings[..., :learned].reshape(len(truth), -1))
    readings = _shared_readings(embeddings, learned, initial)
    sizes = np.log([[example.region.known_diameter_mm / 10] for example in labelled])
    size_scale = head.uses_diameter / _deviation(sizes)
    features = np.hstack(
        [
            size_scale * sizes,
            np.tensordot(embeddings, readings, 2),
            spread * embeddings[..., :learned].reshape(len(truth), -1),
        ]
    )
    weights, bias = _regression(features, truth, len(classes), penalty)
    of_size, of_readings, of_views = np.split(weights, [1, 1 + readings.shape[2]])
    blocks = readings @ of_readings
    blocks[:, :learned] += spread * of_views.reshape(len(blocks), learned, -1)
    # The head takes the mean of the views' terms.
    head.weight[..., : len(classes)] = head.weight.new_tensor(blocks * len(blocks))
    head.bias[: len(classes)] = head.bias.new_tensor(bias)
    head.diameter_weight[:] = head.bias.new_tensor(size_scale * of_size[0])


def _shared_readings(embeddings: Array, learned: int, initial: MVCNet | None) -> Array:
    """Views x size x features: the weights that give each feature which spans all the views."""
    _, views, size = embeddings.shape
    sums = np.broadcast_to(np.eye(size, dtype=np.float32), (views, size, size))
    groups = [(sums[..., :learned], _EMBEDDING_SPREAD)]
    groups += [(sums[..., [column]], 1.0) for column in range(learned, size)]
    if initial is not None:
        outputs = initial.head.weight.cpu().numpy()
        outputs = np.pad(outputs, [(0, 0), (0, size - outputs.shape[1]), (0, 0)])
        groups += [(outputs[..., [column]], _OUTPUT_SPREAD) for column in range(outputs.shape[2])]
    scaled = [
        group * (spread / _deviation(np.tensordot(embeddings, group, 2)))
        for group, spread in groups
    ]
    return np.concatenate(scaled, axis=2)


def _deviation(columns: Array) -> float:
    return max(float(np.sqrt(columns.var(axis=0).sum())), _LEAST_DEVIATION)


def _regression(
    features: Array, truth: Sequence[int], classes: int, penalty: float
) -> tuple[Array, Array]:
    """Features x classes, and a bias for each class."""
    mean = features.mean(axis=0)
    fitted = LogisticRegression(alpha=penalty, max_iter=1000).fit(features - mean, truth)
    slopes, intercepts = fitted.coef_, fitted.intercept_
    if len(fitted.classes_) == 2:  # it then gives only the second class's log odds
        slopes = np.vstack([-slopes, slopes]) / 2
        intercepts = np.hstack([-intercepts, intercepts]) / 2
    weights, bias = np.zeros((len(mean), classes)), np.full(classes, _NEVER)
    weights[:, fitted.classes_] = slopes.T
    bias[fitted.classes_] = intercepts - slopes @ mean
    return weights, bias
