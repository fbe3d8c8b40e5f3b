"""What a network has to beat: the diameter, with and without HU, and itself without pretraining."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from mvcnet.geometry import Array, Region
from mvcnet_training.data.examples import Example
from mvcnet_training.recipes.recipe import Recipe, Stage

_CORE_OFFSETS_MM = np.mgrid[-2:3, -2:3, -2:3].reshape(3, -1).astype(np.float32)
_LINEAR = Stage(
    objective="supervised", encoders="frozen", epochs=100, learning_rate=0.1, weight_decay=0.01
)


def diameter(region: Region) -> list[float]:
    """The one feature of the simplest baseline."""
    return [np.log(region.known_diameter_mm)]


def diameter_and_core_hu(region: Region) -> list[float]:
    """The diameter, and the mean, maximum and deviation of HU in the central 5 mm."""
    core = region.sample(_CORE_OFFSETS_MM)
    return [*diameter(region), core.mean(), core.max(), core.std()]


SIMPLE_BASELINES = {"diameter": diameter, "diameter and core HU": diameter_and_core_hu}


def baseline_predictions(
    name: str, examples: Sequence[Example], truth: Array, training: Array, classes: int
) -> tuple[Array, Array]:
    """Probabilities from a logistic regression on the `training` rows, and its features."""
    features = np.array([SIMPLE_BASELINES[name](example.region) for example in examples])
    rows = training & (truth >= 0)
    features = StandardScaler().fit(features[rows]).transform(features)
    regression = LogisticRegression().fit(features[rows], truth[rows])
    probabilities = np.zeros((len(examples), classes))
    probabilities[:, regression.classes_] = regression.predict_proba(features)
    return probabilities, features


def network_baselines(recipe: Recipe) -> dict[str, Recipe]:
    """The recipe with its encoders left at random, and with its pretraining left out."""
    supervised = tuple(s for s in recipe.fine_tuned().stages if s.objective == "supervised")
    blind = recipe.architecture.model_copy(update={"uses_diameter": False, "uses_core_hu": False})
    untrained = {"stages": (_LINEAR,), "architecture": blind, "side_tasks": (), "linear_head": None}
    found = {"untrained encoders": recipe.model_copy(update=untrained)}
    if supervised:
        found["supervised from scratch"] = recipe.model_copy(update={"stages": supervised})
    return found
