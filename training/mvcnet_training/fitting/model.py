"""Trains a whole model: the outliner or the gate, and then the classifier on what it is shown."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from mvcnet.errors import Code, refusal
from mvcnet.model import Applicability, Assessment, assess_each
from mvcnet_training.data.examples import Example, room_for
from mvcnet_training.data.wrong_points import Background
from mvcnet_training.fitting.classifier import blueprint_for, train
from mvcnet_training.fitting.gate import train_gate
from mvcnet_training.fitting.outliner import train_outliner
from mvcnet_training.fitting.value_check import train_value_check
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.graphs import TorchEngine
from mvcnet_training.networks.outliner import Outliner
from mvcnet_training.networks.value_check import ValueCheck
from mvcnet_training.recipes.recipe import OutlinerTraining, Recipe

OutlinerChoice = Literal["train", "inherit", "none"]

_MOST_REJECTED = 0.2
_SMALLER, _LARGER = 1 / 1.5, 1.1  # how far a range goes beyond the training lesions
_LEAST_MAX_SPACING_MM = 5.0


@dataclass(frozen=True)
class Setup:
    """All that a training run takes beside its recipe and its lesions."""

    work_dir: Path
    outliner: OutlinerChoice = "none"
    backgrounds: Sequence[Background] = ()
    initial: Checkpoint | None = None
    seed: int = 0
    inherits_classifier: bool = True  # a baseline takes only the initial model's outliner


def fit_model(
    recipe: Recipe, examples: Sequence[Example], classes: tuple[str, ...], setup: Setup
) -> Checkpoint:
    """Train all of a model's networks, and give it the range of its training lesions."""
    unknown = sorted(set(recipe.applicability.max_diameter_mm_of_class) - set(classes))
    if unknown:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"The recipe's max_diameter_mm_of_class names {unknown[0]!r}, but the classes are "
            f"{', '.join(classes)}.",
        )
    outliner, value_check = _outliner(recipe, examples, setup)
    if outliner is not None:
        examples = _as_outlined(recipe, (outliner, value_check), examples, setup)
    recipe = recipe.model_copy(update={"applicability": _with_range(recipe, examples)})
    blueprint = blueprint_for(recipe, examples, classes)
    initial = setup.initial.network if setup.initial and setup.inherits_classifier else None
    network = train(blueprint, examples, setup.work_dir, setup.seed, initial).cpu()
    gate = None
    if outliner is None and setup.backgrounds:
        gate = train_gate(blueprint.recipe.views, examples, setup.backgrounds, setup.seed)
    return Checkpoint(network, gate, outliner, value_check)


def _outliner(
    recipe: Recipe, examples: Sequence[Example], setup: Setup
) -> tuple[Outliner | None, ValueCheck | None]:
    initial = setup.initial
    if setup.outliner == "none":
        return None, None
    if setup.outliner == "inherit":
        assert initial is not None
        return initial.outliner, initial.value_check
    training = recipe.outliner or OutlinerTraining()
    start = initial.outliner if initial else None
    outliner = train_outliner(
        training, examples, setup.backgrounds, setup.work_dir, setup.seed, start
    )
    return outliner.cpu(), train_value_check(examples, setup.seed)


def _as_outlined(
    recipe: Recipe,
    parts: tuple[Outliner, ValueCheck | None],
    examples: Sequence[Example],
    setup: Setup,
) -> list[Example]:
    """The examples with the outliner's centres and diameters, which is what serving will give."""
    # The classifier is yet to be trained, so the least of one stands in, and its labels are void.
    rules = recipe.applicability.model_copy(update={"max_diameter_mm_of_class": {}})
    least = recipe.with_views(2).model_copy(update={"applicability": rules})
    stand_in = MVCNet(Blueprint(recipe=least, classes=("", "")))
    engine = TorchEngine(Checkpoint(stand_in, None, *parts))
    subjects = list(assess_each(engine, (example.as_whole_scan() for example in examples)))
    if setup.outliner == "inherit":
        _check_accepted(subjects)
    room_mm, found = room_for(engine.manifest.views), []
    for example, subject in zip(examples, subjects, strict=True):
        region = example.region if subject.abstention else subject.region
        if region.diameter_mm is not None:
            near = replace(region, scan_ends=example.region.scan_ends)
            near = near.at_most(room_mm(region.diameter_mm))
            found.append(replace(example, region=near, mask=None))
    return found


def _check_accepted(subjects: Sequence[Assessment]) -> None:
    codes = [subject.abstention.code for subject in subjects if subject.abstention]
    if len(codes) > _MOST_REJECTED * len(subjects):
        raise refusal(
            Code.INVALID_TABLE,
            f"The initial model's outliner rejects {len(codes)} of these {len(subjects)} lesions, "
            f"most often as {max(sorted(codes), key=codes.count)}, and the new model would too. "
            "Check the points in contact-sheet.png. If they are right, either add a mask column "
            "and pass --outliner train, or pass --outliner none for a model that needs "
            "diameter_mm, with --background so that it can abstain on wrong points.",
        )


def _with_range(recipe: Recipe, examples: Sequence[Example]) -> Applicability:
    """What the recipe leaves open follows from the lesions."""
    rules = recipe.applicability
    diameters_mm = [example.region.known_diameter_mm for example in examples]
    low, high = (
        math.floor(10 * _SMALLER * min(diameters_mm)) / 10,
        math.ceil(_LARGER * max(diameters_mm)),
    )
    coarsest_mm = max(example.region.coarsest_spacing_mm for example in examples)
    derived = {
        "diameter_mm": rules.diameter_mm or (float(low), float(high)),
        "max_spacing_mm": rules.max_spacing_mm or max(_LEAST_MAX_SPACING_MM, round(coarsest_mm, 1)),
    }
    return rules.model_copy(update=derived)
