"""Takes a network through a recipe's stages, and repeats none that it has finished before."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from scipy.special import log_softmax

from mvcnet_training.data.examples import (
    SPHERE_DIAMETER,
    Example,
    classes_of,
    digest,
    limited_to_cubes,
)
from mvcnet_training.fitting.loop import fit_once
from mvcnet_training.fitting.stage import run_stage
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.predict import predict
from mvcnet_training.recipes.recipe import Recipe

_LABEL_SMOOTHING = 0.01


def numeric_columns(recipe: Recipe) -> list[str]:
    """The table's columns that a recipe reads as numbers."""
    return [SPHERE_DIAMETER, *recipe.side_tasks, *([recipe.rating.column] if recipe.rating else [])]


def blueprint_for(recipe: Recipe, examples: Sequence[Example]) -> Blueprint:
    """Fit a recipe's network to a table's classes, side tasks and cubes."""
    present = {column for example in examples for column in example.numbers}
    return Blueprint(
        recipe=recipe.model_copy(update={"views": limited_to_cubes(recipe.views, examples)}),
        classes=classes_of(examples),
        side_tasks=tuple(task for task in recipe.side_tasks if task in present),
    )


def train(
    blueprint: Blueprint,
    examples: Sequence[Example],
    work_dir: Path,
    seed: int = 0,
    initial: MVCNet | None = None,
) -> MVCNet:
    """Train a classifier through its recipe's stages.

    A stage's result is filed under a hash of all that led to it. So a killed run resumes, a
    changed table starts afresh, and runs that differ only in their labels
    share their pretraining.
    """
    torch.manual_seed(seed)
    network = MVCNet(blueprint)
    if initial is not None:
        _inherit(network, initial)
    recipe = blueprint.recipe
    history = hashlib.sha256(save(network.encoders.state_dict()))
    history.update(repr((recipe.views, recipe.architecture, seed)).encode())
    kept: torch.nn.Module = network.encoders
    for index, stage in enumerate(recipe.stages):
        if stage.objective == "supervised":
            kept = network
            history.update(save(initial.head.state_dict()) if initial else b"")
            targets = (
                blueprint.classes,
                blueprint.side_tasks,
                recipe.rating,
                recipe.side_task_weight,
            )
            history.update(repr(targets).encode())
        history.update(repr((stage, digest(examples, with_labels=kept is network))).encode())
        result = work_dir / f"{history.hexdigest()[:20]}.safetensors"
        fit_once(kept, result, partial(run_stage, network, examples, stage, (seed, index)))
    if recipe.calibrate:
        _calibrate(network, [example for example in examples if example.label])
    return network.eval()


def _calibrate(network: MVCNet, labelled: Sequence[Example]) -> None:
    """Scale the logits by one temperature, so that the probabilities match the labels' frequencies.

    It is fitted on lesions that the network has learned, so the labels are smoothed.
    """
    classes = network.blueprint.classes
    truth = np.array([[example.label == name for name in classes] for example in labelled])
    smoothing = _LABEL_SMOOTHING + len(classes) / (len(labelled) + len(classes))
    targets = truth * (1 - smoothing) + smoothing / len(classes)
    probabilities = predict(network, [example.region for example in labelled]).probabilities
    scores = np.log(np.maximum(probabilities, 1e-30))
    factors = np.geomspace(0.25, 4, 100)
    fits = [(targets * log_softmax(factor * scores, axis=1)).sum() for factor in factors]
    network.head.scale_scores(float(factors[np.argmax(fits)]))


@torch.no_grad()
def _inherit(network: MVCNet, initial: MVCNet) -> None:
    """Take the encoders, and the head's weights for the classes that both models have."""
    network.encoders.load_state_dict(initial.encoders.state_dict())
    for new, name in enumerate(network.blueprint.classes):
        if name in initial.blueprint.classes:
            old = initial.blueprint.classes.index(name)
            for part in ("weight", "bias", "diameter_weight"):
                getattr(network.head, part)[..., new] = getattr(initial.head, part)[..., old]
