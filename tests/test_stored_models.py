"""Models, Regions and evaluations of each format still open, and give the numbers that they gave.

The samples are synthetic. The expected values were printed by the release that wrote them.
"""

from pathlib import Path

import pytest

from mvcnet.geometry import Region
from mvcnet.model import EmbeddedEngine, assess, read_manifest
from mvcnet.model.reference import read_picture
from mvcnet_export.figures import read_figures
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import TorchEngine
from tests.support.checks import refused

STORED = Path(__file__).with_name("stored")


def engines(name):
    """The repository as it is served, and its checkpoint."""
    manifest = read_manifest(STORED / name)
    from_weights = TorchEngine(load_checkpoint(STORED / name))
    assert from_weights.manifest.fingerprint == manifest.fingerprint
    assert from_weights.manifest.graphs == manifest.graphs
    return EmbeddedEngine(STORED / name, manifest), from_weights


def region(version):
    return Region.from_bytes((STORED / f"region-{version}.safetensors").read_bytes())


def test_version_1_with_a_gate():
    for engine in engines("model-repository-1-with-gate"):
        (found,) = assess(engine, [region(1)])
        assert found.outputs["probabilities"] == pytest.approx([0.083212, 0.916788], abs=1e-4)
        assert found.outputs["search_vector"][:3] == pytest.approx(
            [-0.35476, 0.35476, -0.06127], abs=1e-4
        )
        assert found.outputs["lesion_score"] == pytest.approx([0.999999], abs=1e-4)


def test_version_2_with_an_outliner_attributes_and_pictures():
    for engine in engines("model-repository-2"):
        (found,) = assess(engine, [region(2)])
        assert found.outputs["probabilities"] == pytest.approx([0.164238, 0.835762], abs=1e-3)
        assert found.measured.volume_mm3 == pytest.approx(827.1, abs=0.5)
        assert found.attributes(engine.manifest) == {"size": pytest.approx(11.05, abs=0.02)}
    assert read_picture(STORED / "model-repository-2", 10).startswith(b"\x89PNG")


def test_version_2_with_a_linear_head_and_its_provenance():
    checkpoint = load_checkpoint(STORED / "checkpoint-2.safetensors")
    (found,) = assess(TorchEngine(checkpoint), [region(1)])
    assert found.outputs["probabilities"] == pytest.approx([0.05941, 0.94059], abs=1e-4)
    assert (len(checkpoint.provenance.scans), checkpoint.provenance.labels["0"]) == (12, "soft")
    figures = read_figures(STORED / "evaluation-2-with-origin.json", checkpoint)
    assert (figures["lesions"], figures["positive_class"]) == (12, "dense")


def test_an_evaluation_that_cannot_be_tied_to_a_checkpoint_is_refused():
    for evaluation, model in (
        ("evaluation-1.json", "checkpoint-2.safetensors"),
        ("evaluation-2-with-origin.json", "model-repository-1"),
    ):
        with refused("invalid_settings", "do not both record"):
            read_figures(STORED / evaluation, load_checkpoint(STORED / model))


@pytest.mark.parametrize(
    ("version", "name"), [(1, "model-repository-1-with-gate"), (2, "model-repository-2")]
)
def test_an_evaluation_still_gives_a_manifest_its_figures(version, name):
    figures = read_figures(STORED / f"evaluation-{version}.json", load_checkpoint(STORED / name))
    assert figures == read_manifest(STORED / name).figures
