import json
import os
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from PIL import Image
from torch.utils.data import DataLoader

from mvcnet.geometry import ViewSpec, cut_views
from mvcnet.model import assess
from mvcnet.pipeline import cut_lesions
from mvcnet_server.demo.process import free_port
from mvcnet_training.data.augmentation import thickened
from mvcnet_training.data.examples import (
    Example,
    classes_of,
    limited_to_cubes,
    load_examples,
    room_for,
    with_label_fraction,
)
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.fitting import loop, model, ranks
from mvcnet_training.fitting.classifier import blueprint_for, calibration, stage, train
from mvcnet_training.fitting.classifier.batches import Batches, targets_of
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.networks.gate import MIN_LESION_SCORE
from mvcnet_training.networks.graphs import TorchEngine
from mvcnet_training.networks.predict import predict
from mvcnet_training.recipes.recipe import Augmentation, load_recipe
from tests.support import phantoms
from tests.support.checks import refused


@pytest.fixture(scope="module")
def recipe(phantom_table):
    return load_recipe(str(phantom_table.with_name("tiny.toml")))


@pytest.fixture(scope="module")
def examples(phantom_table, recipe):
    return load_examples(phantom_table, room_for(recipe.views))


def weights(network):
    return torch.cat([value.flatten().float() for value in network.state_dict().values()])


def accuracy(network, examples):
    called = predict(network, [example.region for example in examples]).probabilities.argmax(axis=1)
    return np.mean(np.array(network.blueprint.classes)[called] == [e.label for e in examples])


def test_a_run_is_seeded_and_resumes_exactly_after_a_kill(recipe, examples, tmp_path, monkeypatch):
    stages = recipe.stages[0], recipe.stages[1].model_copy(update={"optimizer": "adamw"})
    blueprint = blueprint_for(recipe.model_copy(update={"stages": stages}), examples)
    whole = weights(train(blueprint, examples, tmp_path / "whole"))
    assert not torch.equal(whole, weights(train(blueprint, examples, tmp_path / "whole", seed=1)))
    steps, rate = [], stage.learning_rate

    def dying(*arguments):
        steps.append(arguments[1])
        if len(steps) in (7, 40):  # once in each stage
            raise KeyboardInterrupt
        return rate(*arguments)

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    monkeypatch.setattr(stage, "learning_rate", dying)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(blueprint, examples, tmp_path / "killed")
    assert torch.equal(whole, weights(train(blueprint, examples, tmp_path / "killed")))
    assert len(steps) == 12 + 60 + 2


@pytest.mark.parametrize(
    "change", [{}, {"views_per_step": 2}, {"augmentation": Augmentation(turn=True)}]
)
def test_a_batch_does_not_depend_on_the_batches_before_it(recipe, examples, change):
    plain = recipe.stages[0].model_copy(
        update={"augmentation": Augmentation(), "views_per_step": None}
    )
    used, fresh = (
        Batches(examples, blueprint_for(recipe, examples), plain.model_copy(update=change), [0])
        for _ in range(2)
    )
    for step in range(used.per_epoch):
        used[step]
    assert np.array_equal(used[used.per_epoch].inputs, fresh[used.per_epoch].inputs)


def test_other_labels_share_the_pretraining_and_nothing_later(recipe, examples, tmp_path):
    blueprint = blueprint_for(recipe, examples)
    networks = [
        train(blueprint, e, tmp_path) for e in (examples, with_label_fraction(examples, 0.5, 0))
    ]
    assert len(list(tmp_path.iterdir())) == 3 and not torch.equal(*map(weights, networks))


def test_two_ranks_train_the_model_that_one_does(phantom_table, tmp_path):
    # A few steps, before rounding errors have grown; 13 or 14 lesions make the shares uneven.
    text = (
        phantom_table.with_name("tiny.toml")
        .read_text()
        .replace("epochs = 15", "epochs = 1")
        .replace("epochs = 3", "epochs = 1")
    )
    (recipe := tmp_path / "short.toml").write_text(
        text.replace("batch_size = 10", "batch_size = 13")
    )
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    # On a CPU each rank has its own batch statistics, so they are kept out of the comparison.
    (script := tmp_path / "train.py").write_text(
        "import sys, torch, mvcnet.cli\n"
        "normalise = torch.nn.functional.batch_norm\n"
        "torch.nn.functional.batch_norm = lambda *given: normalise(*given[:5], False, *given[6:])\n"
        "sys.exit(mvcnet.cli.main())\n"
    )
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    for name, before in (("one", []), ("two", launcher)):
        command = [
            sys.executable,
            *before,
            script,
            "train",
            phantom_table,
            "--recipe",
            recipe,
            "-o",
            tmp_path / name,
        ]
        run = subprocess.run(command, env=environment, stderr=subprocess.PIPE, text=True)
        assert run.returncode == 0 and "leaked" not in run.stderr, run.stderr
    one, two = (
        dict(load_checkpoint(tmp_path / name).network.named_parameters()) for name in ("one", "two")
    )
    assert one["head.weight"].abs().max() > 1e-3
    torch.testing.assert_close(one, two, atol=1e-4, rtol=1e-3)


def test_a_loaders_worker_cuts_its_own_ranks_share(recipe, examples, monkeypatch):
    monkeypatch.setattr(ranks, "rank", lambda: 1)
    monkeypatch.setattr(ranks, "count", lambda: 2)
    batches = Batches(examples, blueprint_for(recipe, examples), recipe.stages[0], [0])
    loader = DataLoader(batches, None, sampler=[0], num_workers=1, multiprocessing_context="spawn")
    (batch,) = loader
    expected = [examples[member].region.diameter_mm for member in batch.members[1::2]]
    assert len(batch.members) == 10 and batch.diameters_mm.tolist() == expected


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_gpus_workers_are_sent_no_copy_of_the_lesions(recipe, examples):
    batches = Batches(examples, blueprint_for(recipe, examples), recipe.stages[0], [0])
    batches.unpicklable = lambda: None
    (batch,) = loop._loader(batches, range(3, 4), workers=1)
    assert np.array_equal(batch.inputs, batches[3].inputs)


def test_sgd_trains_an_encoder_whose_first_turn_comes_late(recipe, examples, tmp_path):
    network = MVCNet(blueprint_for(recipe, examples))
    before = [encoder.layers[0].weight.clone() for encoder in network.encoders]
    some_views = recipe.stages[0].model_copy(update={"views_per_step": 2})
    stage.run_stage(network, examples, some_views, [0], tmp_path / "state")
    for encoder, weight in zip(network.encoders, before, strict=True):
        assert not torch.equal(encoder.layers[0].weight, weight)


def test_a_tied_stage_leaves_every_view_with_the_first_ones_weights(recipe, examples, tmp_path):
    tied = tuple(s.model_copy(update={"encoders": "tied"}) for s in recipe.stages)
    blueprint = blueprint_for(recipe.model_copy(update={"stages": tied}), examples)
    network = train(blueprint, examples, tmp_path)
    for encoder, block in zip(network.encoders, network.head.weight, strict=True):
        assert torch.equal(weights(encoder), weights(network.encoders[0]))
        assert torch.equal(block, network.head.weight[0])
    assert accuracy(network, examples) > 0.7


def test_calibration_sharpens_timid_scores_and_changes_no_label(recipe, examples, tmp_path):
    timid = recipe.stages[1].model_copy(update={"learning_rate": 0.004, "min_steps": 60})
    found = []
    for calibrate in (False, True):
        variant = recipe.model_copy(update={"stages": (timid,), "calibrate": calibrate})
        network = train(blueprint_for(variant, examples), examples, tmp_path)
        found.append(predict(network, [example.region for example in examples]).probabilities)
    assert np.array_equal(*(probabilities.argmax(axis=1) for probabilities in found))
    before, after = (abs(p.max(axis=1).mean() - accuracy(network, examples)) for p in found)
    assert after < before / 2


def test_calibration_is_fitted_on_patients_that_were_not_trained_on(recipe, examples, monkeypatch):
    network, trained_on, scored_on = MVCNet(blueprint_for(recipe, examples)), [], []

    def twin(half):
        trained_on.append({example.region for example in half})
        return network

    def noting_regions(network, regions):
        scored_on.append(set(regions))
        return predict(network, regions)

    monkeypatch.setattr(calibration, "predict", noting_regions)
    calibration.calibrate(network, examples, twin)
    patients = [{e.patient for e in examples if e.region in half} for half in trained_on]
    assert scored_on == trained_on[::-1] and patients[0].isdisjoint(patients[1])


def test_the_small_recipe_learns_the_phantoms(cli, phantom_table, tmp_path):
    cli("train", phantom_table, "--recipe", "small", "--views", 3, "-o", tmp_path)
    network = load_checkpoint(tmp_path).network
    assert accuracy(network, load_examples(phantom_table, lambda _: 40)) > 0.9


def test_the_finetune_all_recipe_moves_the_head_and_then_the_encoders(
    cli, phantom_table, four_class_model, examples, tmp_path
):
    (table := tmp_path / "a.csv").write_text(phantom_table.read_text().replace("rod", "vessel"))
    start = ["--init", four_class_model, "--recipe", "finetune-all"]
    cli("train", table, "--scans", phantom_table.parent, *start, "-o", tmp_path)
    tuned, initial = (load_checkpoint(path).network for path in (tmp_path, four_class_model))
    assert tuned.blueprint.recipe.name == "mvcnet-site"
    assert not torch.equal(weights(tuned.encoders), weights(initial.encoders))
    renamed = [replace(e, label=e.label.replace("rod", "vessel")) for e in examples]
    assert accuracy(tuned, renamed) > 0.9


def test_fine_tuning_the_shipped_model_to_new_classes(cli, phantom_table, tmp_path):
    (short := tmp_path / "short.toml").write_text(
        'name = "site"\n[[stages]]\nobjective = "supervised"\nencoders = "frozen"\nepochs = 150\nlearning_rate = 0.05\n'
    )
    printed = cli(
        "train",
        phantom_table,
        "--init",
        "shipped",
        "--recipe",
        short,
        "--outliner",
        "none",
        "-o",
        tmp_path,
    )
    assert (
        "of 40 points show no lung nodule" in printed
        and Image.open(tmp_path / "contact-sheet.png").width > 1000
    )
    tuned, shipped = load_checkpoint(tmp_path), load_checkpoint("shipped")
    assert torch.equal(weights(tuned.network.encoders), weights(shipped.network.encoders))
    assert tuned.outliner is None and tuned.network.blueprint.recipe.applicability.diameter_mm == (
        5.3,
        16,
    )
    classes = tuned.network.blueprint.classes
    fresh = [
        cut_lesions(
            phantoms.volume(phantoms.blob(kind, 10, 77)), [phantoms.LESION], lambda _: 40
        ).regions[0]
        for kind in classes
    ]
    assert predict(tuned.network, fresh).probabilities.argmax(axis=1).tolist() == [0, 1, 2, 3]


def test_a_background_gives_a_model_its_own_gate(
    cli, phantom_table, examples, tmp_path, monkeypatch
):
    body = phantoms.volume(phantoms.blob("solid", 10), size=50, spacing=2)
    for name, wall_hu in (("a", 40), ("b", 45)):
        sitk.WriteImage(sitk.ConstantPad(body, [4] * 3, [4] * 3, wall_hu), tmp_path / f"{name}.mha")
    center = ",".join(map(str, phantoms.CENTER))
    rows = "".join(f"{patient},{patient}.mha,{center},10\n" for patient in "ab")
    (tmp_path / "whole.csv").write_text("patient_id,scan,x_mm,y_mm,z_mm,diameter_mm\n" + rows)
    given = [
        phantom_table,
        "--recipe",
        phantom_table.with_name("tiny.toml"),
        "--background",
        tmp_path / "whole.csv",
        "-o",
        tmp_path,
    ]
    cli("train", *given)
    trained = load_checkpoint(tmp_path)
    (region,) = cut_lesions(body, [phantoms.LESION], lambda _: 200).regions
    points = [region, replace(region, center_lps_mm=region.center_lps_mm + 25)]
    scores = [found.outputs["lesion_score"] for found in assess(TorchEngine(trained), points)]
    assert scores[0] > MIN_LESION_SCORE > scores[1]
    fitted, fit = [], model.train_gate

    def noting_patients(spec, examples, backgrounds, seed):
        fitted.append({one.patient for one in (*examples, *backgrounds)})
        return fit(spec, examples, backgrounds, seed)

    monkeypatch.setattr(model, "train_gate", noting_patients)
    cli("evaluate", *given, "--folds", 0, "--no-network-baselines")
    cohort = Cohort(examples, classes_of(examples))
    assert fitted == [{*cohort.patients[cohort.folds != 0], "b"}]
    shares = json.loads((tmp_path / "evaluation.json").read_text())["abstention"]
    assert shares["lesions"]["abstained"] < 0.2 and shares["random_in_body"]["abstained"] > 0.9


def test_a_wrong_frame_shows_before_training(cli, real_data, tmp_path):
    text = (real_data / "whole-scans/nodules.csv").read_text()
    shares = []
    for name, table in (
        ("right", text),
        ("wrong", text.replace("x_mm,y_mm,z_mm", "x_ras_mm,y_ras_mm,z_ras_mm")),
    ):
        (tmp_path / f"{name}.csv").write_text(table)
        shares.append(
            cli(
                "dataset",
                "table",
                tmp_path / f"{name}.csv",
                "--scans",
                real_data / "whole-scans",
                "-o",
                tmp_path / name,
            )
        )
    assert ["frame is probably wrong" in printed for printed in shares] == [False, True]


def test_a_label_fraction_hides_ratings_too(examples):
    rated = [replace(example, numbers={"rating": 3}) for example in examples]
    kept = with_label_fraction(rated, 0.2, 0)
    assert Counter(e.label for e in kept) == {
        None: 32,
        "solid": 2,
        "calcified": 2,
        "shell": 2,
        "rod": 2,
    }
    assert all(bool(e.numbers) == bool(e.label) for e in kept)


def test_ratings_give_soft_targets_and_a_contrary_label_overrules_them(examples):
    region, blueprint = (
        examples[0].region,
        Blueprint(recipe=load_recipe("lidc"), classes=("benign", "malignant")),
    )
    cases = [(None, 3.0), ("malignant", 3.5), ("benign", 4.5), (None, None)]
    rated = [
        Example("", "", region, label, numbers={"malignancy_mean": r} if r else {})
        for label, r in cases
    ]
    np.testing.assert_allclose(
        targets_of(rated, blueprint)[:, 1], [0.5, 0.881, 0, np.nan], atol=1e-3
    )


def test_a_model_is_limited_to_what_its_cubes_hold(examples):
    assert limited_to_cubes(ViewSpec(pixels=8, field_mm=30), examples).visible_mm is None
    wide = ViewSpec(pixels=8, field_mm=64)
    whole_cubes = [
        Example(
            "", "", cut_lesions(phantoms.volume(), [phantoms.LESION], room_for(wide)).regions[0]
        )
    ]
    assert limited_to_cubes(wide, whole_cubes).visible_mm in (47, 48)


def test_thicker_slices_keep_the_anatomy_in_place():
    (region,) = cut_lesions(phantoms.volume(), [phantoms.LESION], lambda _: 50).regions
    thick = thickened(region, 5, 0.37)
    assert thick.coarsest_spacing_mm == pytest.approx(5)
    np.testing.assert_allclose(
        cut_views(thick, phantoms.SPEC), cut_views(region, phantoms.SPEC), atol=0.01
    )


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("solid", "Rod", "Spell it one way"),
        ("solid", "NA", "Leave the cell empty"),
        ("patient_id", "person", "patient_id"),
    ],
)
def test_a_table_that_would_train_the_wrong_thing(cli, phantom_table, tmp_path, old, new, words):
    (tmp_path / "a.csv").write_text(phantom_table.read_text().replace(old, new))
    assert words in cli(
        "train", tmp_path / "a.csv", "--scans", phantom_table.parent, "-o", tmp_path, status=1
    )


def test_a_pickle_is_no_checkpoint(tmp_path):
    torch.save({"weights": torch.zeros(1)}, tmp_path / "model.pt")
    with refused("invalid_model", "not a checkpoint"):
        load_checkpoint(tmp_path / "model.pt")
