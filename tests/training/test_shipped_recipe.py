"""The shipped model's own recipe, cut short, on real nodules."""

from pathlib import Path

import numpy as np
import pytest
import torch

from mvcnet.model import EmbeddedEngine, assess, read_manifest
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion
from mvcnet.tables import write_table
from mvcnet_training.commands import inputs
from mvcnet_training.data.examples import load_examples, room_for
from mvcnet_training.fitting.classifier import blueprint_for
from mvcnet_training.fitting.classifier.batches import Batches
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.recipes.recipe import load_recipe
from tests.support.tables import rows_of

RECIPE = Path(__file__).parents[2] / "training/shipped-model.toml"


@pytest.fixture
def nodules(real_data, tmp_path):
    """A table of 24, the first of which has no mask."""
    folder = real_data / "lidc-cubes"
    rows = rows_of(folder / "nodules.csv")[::39]
    rows = [row | {name: folder / row[name] for name in ("image", "mask")} for row in rows]
    write_table(tmp_path / "nodules.csv", [rows[0] | {"mask": None}, *rows[1:]])
    return tmp_path / "nodules.csv"


def cut_short(*arguments):
    """A few gentle steps of each stage, with all else as it is."""
    recipe, brief = load_recipe(*arguments), {"epochs": 1, "min_steps": 3, "learning_rate": 1e-5}
    stages = tuple(stage.model_copy(update=brief) for stage in recipe.stages)
    outliner = recipe.outliner.model_copy(update=brief)
    return recipe.model_copy(update={"stages": stages, "outliner": outliner})


def test_it_trains_and_exports_a_model_that_still_measures(
    cli, nodules, lidc, tmp_path, monkeypatch
):
    monkeypatch.setattr(inputs, "load_recipe", cut_short)
    run, model = tmp_path / "run", tmp_path / "model"
    cli("train", nodules, "--recipe", RECIPE, "--init", "shipped", "-o", run)
    cli("export", run, "--lesions", nodules, "-o", model)
    trained, shipped = load_checkpoint(run), load_checkpoint("shipped")
    assert not torch.equal(trained.outliner.fine.weight, shipped.outliner.fine.weight)

    manifest = read_manifest(model)
    point = Lesion(center_lps_mm=(72, 77.3, -191.1))  # the readers measure 31 mm
    regions = cut_lesions(lidc / "ct", [point], manifest.widest_side_mm).regions
    (found,) = assess(EmbeddedEngine(model, manifest), regions)
    assert found.measured.diameter_mm == pytest.approx(31, rel=0.2)
    assert len(manifest.attributes) == len(found.outputs["attributes"]) == 8


def test_a_nodules_two_showings_differ_only_by_the_scanner(nodules):
    recipe = load_recipe(str(RECIPE))
    examples = load_examples(nodules, room_for(recipe.views))
    blueprint, stage = blueprint_for(recipe, examples), recipe.stages[1]
    disturbed, plain = np.split(Batches(examples, blueprint, stage, [0])[0].inputs, 2, axis=1)
    likeness = [
        np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(disturbed, plain, strict=True)
    ]
    assert 0.9 < np.median(likeness) < 0.999
