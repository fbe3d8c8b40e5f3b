"""Training an outliner from masks, on synthetic phantoms, and what fine-tuning keeps of one."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from mvcnet.cli import main
from mvcnet.geometry import Grid, Region
from mvcnet.model import EmbeddedEngine, assess, read_manifest
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Lesion
from mvcnet.tables import write_table
from mvcnet_training.data.fields import Block, Pose, cut_field
from mvcnet_training.fitting import model
from mvcnet_training.networks.checkpoint import load_checkpoint
from tests.conftest import TINY_RECIPE
from tests.support import phantoms

FROZEN = 'name = "site"\n[[stages]]\nobjective = "supervised"\nencoders = "frozen"\nepochs = 30\nlearning_rate = 0.05\n'


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    """Ten synthetic balls with masks and no diameters, two whole scans, and a tiny recipe."""
    folder, rows = tmp_path_factory.mktemp("masked"), []
    center = dict(zip(("x_mm", "y_mm", "z_mm"), phantoms.CENTER, strict=True))
    for number in range(10):
        kind = ("solid", "calcified")[number % 2]
        image = phantoms.volume(phantoms.blob(kind, 7 + number, number), size=44)
        sitk.WriteImage(image, folder / f"{number}.mha")
        sitk.WriteImage(image > -400, folder / f"{number}-mask.nii.gz")
        files = {"scan": f"{number}.mha", "mask": f"{number}-mask.nii.gz"}
        rows.append({"patient_id": f"p{number}", **files, "label": kind, "fold": number // 2})
    write_table(folder / "lesions.csv", rows)
    for name in "ab":
        rod = phantoms.volume(phantoms.blob("rod", 4, ord(name)), size=40)
        sitk.WriteImage(sitk.ConstantPad(rod, [4] * 3, [4] * 3, 40), folder / f"{name}.mha")
    scans = [{"patient_id": "a", "scan": "a.mha"}, {"patient_id": "p0", "scan": "b.mha"}]
    write_table(folder / "whole.csv", [*scans, {"patient_id": "p3", "scan": "3.mha", **center}])
    outliner = "outliner = { epochs = 1, min_steps = 150 }\n[architecture]"
    (folder / "tiny.toml").write_text(TINY_RECIPE.replace("[architecture]", outliner))
    return folder


@pytest.fixture(scope="module")
def given(masked):
    arguments = ["lesions.csv", "--recipe", "tiny.toml", "--background", "whole.csv"]
    return [a if a.startswith("--") else str(masked / a) for a in arguments] + ["-o", str(masked)]


@pytest.fixture(scope="module")
def exported(masked, given):
    assert main(["train", *given]) == 0
    arguments = ["--lesions", str(masked / "lesions.csv"), "-o", str(masked / "model")]
    assert main(["export", str(masked), *arguments]) == 0
    return masked / "model"


def test_a_table_of_masks_gives_a_model_that_needs_no_diameter(exported):
    manifest = read_manifest(exported)
    point = Lesion(center_lps_mm=tuple(phantoms.CENTER + 2))
    ball, rod = (
        cut_lesions(phantoms.volume(phantoms.blob(kind, 12, 99)), [point], lambda _: 96).regions[0]
        for kind in ("solid", "rod")
    )
    found, vessel = assess(EmbeddedEngine(exported, manifest), [ball, rod])
    assert found.measured.volume_mm3 == pytest.approx(np.pi * 12**3 / 6, rel=0.25)
    assert found.measured.center_lps_mm == pytest.approx(phantoms.CENTER, abs=0.7)
    assert vessel.abstention is not None
    low, high = manifest.applicability.diameter_mm
    assert 3 < low < 7 and 16 < high < 22


def test_an_export_holds_pictures_only_on_request(exported):
    assert [path.name for path in exported.glob("reference_*") if "picture" in path.name] == []


def test_the_outliner_never_sees_the_scored_fold(cli, masked, given, exported, monkeypatch):
    seen, trained = [], load_checkpoint(exported).outliner

    def noting_patients(training, examples, backgrounds, *more):
        seen.append({one.patient for one in (*examples, *backgrounds)})
        return trained

    monkeypatch.setattr(model, "train_outliner", noting_patients)
    cli("evaluate", *given, "--positive", "solid", "--folds", 0, "--no-network-baselines")
    assert seen == [{f"p{number}" for number in range(2, 10)}]
    figures = json.loads((masked / "evaluation.json").read_text())
    assert figures["agreement_with_masks"]["mean Dice"]["model"] > 0.8
    assert figures["robustness"]["the scan ends in the lesion"]["answered"] == 0
    assert figures["abstention"]["on_a_vessel"]["points"] > 100


def test_a_fine_tuned_model_keeps_the_outliner_and_gets_a_range(cli, masked, lidc, tmp_path):
    (tmp_path / "frozen.toml").write_text(FROZEN)
    options = ["--init", "shipped", "--recipe", tmp_path / "frozen.toml", "-o", tmp_path]
    cli("train", masked / "lesions.csv", *options)
    tuned, shipped = load_checkpoint(tmp_path), load_checkpoint("shipped")
    torch.testing.assert_close(tuned.outliner.state_dict(), shipped.outliner.state_dict())
    lesions = [
        Lesion(center_lps_mm=(0, -30, -215), diameter_mm=12),  # the heart
        Lesion(center_lps_mm=(72, 77.3, -191.1)),  # 31 mm, and the largest phantom has 16
        Lesion(center_lps_mm=(23.7, -47.7, -172.5), diameter_mm=200),
        Lesion(center_lps_mm=(23.7, -47.7, -172.5)),
    ]
    found = assess(
        model.TorchEngine(tuned), cut_lesions(lidc / "ct", lesions, lambda _: 96).regions
    )
    codes = [one.abstention and one.abstention.code for one in found]
    assert codes == ["no_lesion", "diameter_out_of_range", "diameter_out_of_range", None]


def test_fine_tuning_stops_where_the_outliner_rejects_the_lesions(cli, phantom_table, tmp_path):
    printed = cli("train", phantom_table, "--init", "shipped", "-o", tmp_path, status=1)
    assert "--outliner train" in printed and "--outliner none" in printed
    assert "mask column" in cli(
        "train", phantom_table, "--outliner", "train", "-o", tmp_path, status=1
    )


def test_a_training_field_shows_the_anatomy_whichever_way_the_slices_lie():
    # Sagittal slices 2 mm apart, whose rows run from head to foot.
    positions = phantoms.CENTER + [(depth, -20, 20) for depth in range(-20, 21, 2)]
    grid = Grid(positions, np.array([(0, 0.8, 0), (0, 0, -0.8)]), np.zeros(21), 51, 51)
    points = (
        positions[:, None, None]
        + np.indices((51, 51))[::-1].transpose(1, 2, 0) @ grid.pixel_steps_lps_mm
    )
    region = Region(phantoms.ramp(points), grid, np.ones((3, 2), bool), b"", phantoms.CENTER, None)
    field = cut_field(Block.of(region), Pose(np.array([10, 25, 25]), np.ones(3), 0), 8).voxels_hu
    slopes = [np.diff(field, axis=axis).mean() for axis in range(3)]
    assert field.mean() == pytest.approx(-300, abs=0.01)
    assert slopes == pytest.approx([-2.5, 7, -4], abs=0.01)
