import shutil

import numpy as np
import onnx
import pytest
import torch

from mvcnet.model import EmbeddedEngine, assess, read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet_export import repository
from mvcnet_export.triton_configs import ensemble_config, model_config
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import TorchEngine
from tests.support.checks import NODULES, refused


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_shipped_repository_is_small_portable_and_nine_private_encoders():
    files = contents(shipped_repository())
    assert sum(map(len, files.values())) < 30e6
    assert not [path for path, data in files.items() if b"site-packages" in data]
    models = [onnx.load_from_string(data) for path, data in files.items() if path.suffix == ".onnx"]
    assert {(model.ir_version, model.opset_import[0].version) for model in models} == {(8, 18)}
    encoders = load_checkpoint("shipped").network.encoders
    assert len({encoder.layers[0].weight.sum().item() for encoder in encoders}) == 9


def test_the_shipped_configs_are_what_an_export_writes():
    manifest = read_manifest(shipped_repository())
    expected = {graph.name: model_config(manifest, graph) for graph in manifest.graphs}
    shipped = shipped_repository().glob("*/config.pbtxt")
    assert {path.parent.name: path.read_text() for path in shipped} == expected | {
        "mvcnet": ensemble_config(manifest)
    }


def test_the_shipped_graphs_and_a_fused_export_give_pytorchs_numbers_on_real_lesions(
    cli, lidc, tmp_path
):
    cli(
        "export",
        "shipped",
        "--pictures",
        "--fused",
        "--lesions",
        lidc / "cubes.csv",
        "-o",
        tmp_path / "fused",
    )
    manifest = read_manifest(shipped_repository())
    assert read_manifest(tmp_path / "fused").fingerprint == manifest.fingerprint
    regions = cut_lesions(lidc / "ct", list(NODULES.values()), manifest.widest_side_mm).regions
    expected = assess(TorchEngine(load_checkpoint("shipped")), regions)
    engines = [
        EmbeddedEngine(folder, manifest) for folder in (shipped_repository(), tmp_path / "fused")
    ]
    assert ["fused" in engine.description for engine in engines] == [False, True]
    for engine in engines:
        for found, wanted in zip(assess(engine, regions), expected, strict=True):
            assert found.measured.volume_mm3 == pytest.approx(wanted.measured.volume_mm3, rel=1e-3)
            for name, values in wanted.outputs.items():
                np.testing.assert_allclose(found.outputs[name], values, atol=1e-3)


def test_an_export_that_differs_from_pytorch_replaces_nothing(
    four_class_model, tmp_path, monkeypatch
):
    shutil.copytree(four_class_model, target := tmp_path / "model")
    before, checkpoint, write = contents(tmp_path), load_checkpoint(target), repository.write_graph

    def drifting(*arguments):
        write(*arguments)
        with torch.no_grad():
            checkpoint.network.head.bias[0] += 0.05

    monkeypatch.setattr(repository, "write_graph", drifting)
    with refused("invalid_model", "nothing was replaced"):
        repository.export(checkpoint, target, [], {}, overwrite=True)
    assert contents(tmp_path) == before


def test_a_folder_with_other_files_is_not_replaced(cli, four_class_model, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    assert "--overwrite" in cli("export", four_class_model, "-o", tmp_path, status=1)
    assert "thesis.tex" in cli("export", four_class_model, "-o", tmp_path, "--overwrite", status=1)


def test_export_replaces_its_own_repository_and_no_other(
    cli, four_class_model, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(shipped_repository(), "model_repository")
    before = contents(tmp_path)
    assert "output_exists" in cli("export", four_class_model, status=1)
    assert contents(tmp_path) == before
    cli("export", four_class_model, "--overwrite")
    cli("export", four_class_model)
    assert read_manifest(tmp_path / "model_repository").name == "phantoms"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 2', '"format_version": 3', "Upgrade"),
        ('"classes"', '"kinds"', "classes"),
        ("{", "", "cannot be read"),
    ],
)
def test_a_manifest_that_this_release_cannot_use(four_class_model, tmp_path, old, new, words):
    (tmp_path / "manifest.json").write_text(
        (four_class_model / "manifest.json").read_text().replace(old, new)
    )
    with refused("invalid_model", words):
        read_manifest(tmp_path)
