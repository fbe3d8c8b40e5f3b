"""A recipe's keys are documented, and no built-in one lends a model LIDC-IDRI's identity."""

import re
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel

from mvcnet.model import read_manifest, shipped_repository
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import manifest_of
from mvcnet_training.recipes.recipe import Recipe, load_recipe
from tests.support.checks import refused

ROOT = Path(__file__).parents[2]
MANUAL = ROOT / "docs" / "recipes.md"


@pytest.fixture(scope="module")
def shipped():
    return load_checkpoint("shipped")


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield name
            yield from keys_of(field.annotation)
    for argument in typing.get_args(annotation):
        yield from keys_of(argument)


def test_the_manuals_tables_have_every_key_and_no_other():
    tables = MANUAL.read_text().partition("## The keys")[2]
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", tables, re.MULTILINE))
    assert set(re.findall(r"`(\w+)`", first_cells)) == {"extends", *keys_of(Recipe)}


def test_the_manuals_recipe_gives_a_model_its_own_name_codes_and_range(cli, table_like, tmp_path):
    text = re.search(r"```toml\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    (tmp_path / "kidney.toml").write_text(text)
    table = table_like(lambda n, _: {"label": ("cyst", "tumour")[n % 2]} if n < 6 else None)
    start = ["--init", "shipped", "--outliner", "none", "--recipe", tmp_path / "kidney.toml"]
    cli("train", table, *start, "-o", tmp_path)
    manifest = manifest_of(load_checkpoint(tmp_path), {})
    assert (manifest.name, manifest.finding_site.meaning) == ("kidney-masses", "Kidney")
    assert manifest.applicability.diameter_mm == (8, 30)
    assert not re.search("lidc|lung|nodule", manifest.model_dump_json(), re.IGNORECASE)


@pytest.mark.parametrize(
    "name", [path.stem for path in (ROOT / "training/mvcnet_training/recipes").glob("*.toml")]
)
def test_a_built_in_recipe_claims_nothing_of_the_lung(shipped, name):
    recipe = load_recipe(name, shipped.network.blueprint.recipe)
    assert not re.search("lidc|lung|nodule|radiolog", recipe.model_dump_json(), re.IGNORECASE)
    assert not recipe.attributes and recipe.applicability == type(recipe.applicability)()


def test_the_shipped_model_is_what_its_recipe_and_an_export_say(shipped):
    recipe, manifest = shipped.network.blueprint.recipe, read_manifest(shipped_repository())
    assert load_recipe(str(ROOT / "training/shipped-model.toml")) == recipe
    assert manifest_of(shipped, manifest.figures) == manifest


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "mine"', "not built in"),
        ('extends = "finetune"', "--init"),
        ('extends = "small"\nstages = []', "stages or a linear_head"),
        ('extends = "small"\napplicability = { diameter_mm = [30, 8] }', "smaller size"),
    ],
)
def test_a_recipe_that_cannot_train(tmp_path, text, words):
    (tmp_path / "a.toml").write_text(text)
    with refused("invalid_settings", words):
        load_recipe(str(tmp_path / "a.toml"))
