"""Takes a network through a recipe's stages, and repeats none that it has finished before."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save

from mvcnet_training.data.examples import (
    SPHERE_DIAMETER,
    Example,
    classes_of,
    digest,
    limited_to_cubes,
)
from mvcnet_training.fitting.classifier.calibration import calibrate
from mvcnet_training.fitting.classifier.linear_head import fit_linear_head
from mvcnet_training.fitting.classifier.search_space import fit_search_space
from mvcnet_training.fitting.classifier.stage import run_stage
from mvcnet_training.fitting.loop import fit_once
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.recipes.recipe import Recipe


def numeric_columns(recipe: Recipe) -> list[str]:
    """The table's columns that a recipe reads as numbers."""
    return [SPHERE_DIAMETER, *recipe.side_tasks, *([recipe.rating.column] if recipe.rating else [])]


def blueprint_for(
    recipe: Recipe, examples: Sequence[Example], classes: tuple[str, ...] | None = None
) -> Blueprint:
    """Fit a recipe's network to a table's classes, side tasks and cubes."""
    scales = {}
    for task in recipe.side_tasks:
        values = [example.numbers[task] for example in examples if task in example.numbers]
        if values:
            scales[task] = float(np.mean(values)), float(np.std(values)) + 1e-6
    return Blueprint(
        recipe=recipe.model_copy(update={"views": limited_to_cubes(recipe.views, examples)}),
        classes=classes or classes_of(examples),
        side_tasks=tuple(scales),
        side_task_scales=scales,
    )


def train(
    blueprint: Blueprint,
    examples: Sequence[Example],
    work_dir: Path,
    seed: int = 0,
    initial: MVCNet | None = None,
) -> MVCNet:
    """Train a classifier through its recipe's stages, calibrate it, and fit its search vector."""
    through_stages = partial(_through_stages, blueprint, work_dir, seed, initial)
    network = through_stages(examples)
    if blueprint.recipe.calibrate:
        calibrate(network, examples, through_stages)
    fit_search_space(network, examples)
    return network


def _through_stages(
    blueprint: Blueprint,
    work_dir: Path,
    seed: int,
    initial: MVCNet | None,
    examples: Sequence[Example],
) -> MVCNet:
    """A stage's result is filed under a hash of all that led to it.

    So a killed run resumes, a changed table starts afresh, and runs that differ only in their
    labels share their pretraining.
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
                blueprint.side_task_scales,
                recipe.rating,
                recipe.side_task_weight,
            )
            history.update(repr(targets).encode())
        history.update(repr((stage, digest(examples, with_labels=kept is network))).encode())
        result = work_dir / f"{history.hexdigest()[:20]}.safetensors"
        fit_once(kept, result, partial(run_stage, network, examples, stage, (seed, index)))
    if recipe.linear_head:
        fit_linear_head(network, examples, recipe.linear_head.penalty, initial)
    return network.eval()


@torch.no_grad()
def _inherit(network: MVCNet, initial: MVCNet) -> None:
    """Take the encoders, and the head's weights for the classes that both models have."""
    network.encoders.load_state_dict(initial.encoders.state_dict())
    for new, name in enumerate(network.blueprint.classes):
        if name in initial.blueprint.classes:
            old = initial.blueprint.classes.index(name)
            network.head.weight[:, : initial.embedding_size, new] = initial.head.weight[..., old]
            for part in ("bias", "diameter_weight"):
                getattr(network.head, part)[..., new] = getattr(initial.head, part)[..., old]
