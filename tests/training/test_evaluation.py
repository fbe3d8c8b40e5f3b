import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from mvcnet.model import read_manifest, shipped_repository
from mvcnet_training.data.examples import classes_of, load_examples
from mvcnet_training.evaluation.baselines import SIMPLE_BASELINES
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.cross_validation import run_baseline
from mvcnet_training.evaluation.metrics import measure, summarise
from mvcnet_training.fitting import model
from tests.support.checks import refused


@pytest.mark.parametrize("classes", [2, 4])
def test_the_metrics_are_scikit_learns(classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(classes, size=300)
    scores = rng.integers(1, 6, (300, classes)) + 2 * np.eye(classes)[truth]
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    called, average = probabilities.argmax(axis=1), "binary" if classes == 2 else "macro"
    auc, accuracy, sensitivity, _, precision, _ = measure(truth, probabilities)
    ranked = probabilities[:, 1] if classes == 2 else probabilities
    assert auc == pytest.approx(reference.roc_auc_score(truth, ranked, multi_class="ovr"))
    assert accuracy == reference.accuracy_score(truth, called)
    assert sensitivity == pytest.approx(reference.recall_score(truth, called, average=average))
    assert precision == pytest.approx(reference.precision_score(truth, called, average=average))


def test_specificity_and_calibration_error_by_hand():
    share = np.array([0.15, 0.15, 0.15, 0.15, 0.95, 0.95])
    found = measure(np.array([0, 0, 0, 1, 1, 0]), np.stack([1 - share, share], axis=1))
    assert found[[3, 5]] == pytest.approx([3 / 4, (4 * 0.1 + 2 * 0.45) / 6])


def test_intervals_resample_patients_not_lesions():
    rng = np.random.default_rng(0)
    truth, probabilities = (
        np.tile(rng.integers(2, size=40), 10),
        np.tile(rng.dirichlet((1, 1), 40), (10, 1)),
    )
    by_patient, by_lesion = (
        summarise(truth, [probabilities], p)["accuracy"]
        for p in (np.arange(400) % 40, np.arange(400))
    )
    assert by_patient["high"] - by_patient["low"] > 2.5 * (by_lesion["high"] - by_lesion["low"])


def test_no_step_sees_the_patients_that_it_is_scored_on(cli, phantom_table, tmp_path, monkeypatch):
    seen, train = [], model.train
    monkeypatch.setattr(
        model,
        "train",
        lambda b, e, *more: seen.append({x.patient for x in e}) or train(b, e, *more),
    )
    (table := tmp_path / "a.csv").write_text(phantom_table.read_text().replace("rod", "<b>$rod$"))
    curves = ["--label-fractions", 0.5, "--view-counts", 2, "--folds", 3]
    printed = cli(
        "evaluate",
        table,
        "--scans",
        phantom_table.parent,
        "--recipe",
        phantom_table.with_name("tiny.toml"),
        *curves,
        "-o",
        tmp_path,
    )
    examples = load_examples(phantom_table, lambda _: 10)
    cohort = Cohort(examples, classes_of(examples))
    scored = set(cohort.patients[cohort.folds == 3])
    assert len(seen) == 5 and all(patients == set(cohort.patients) - scored for patients in seen)
    figures = json.loads((tmp_path / "evaluation.json").read_text())
    methods = figures["label_rules"]["label column"]["methods"]
    assert list(methods) == [
        "model",
        "diameter",
        "diameter and core HU",
        "untrained encoders",
        "supervised from scratch",
    ]
    assert (
        figures["label_rules"]["label column"]["lesions"] == 2 * len(scored)
        and "diameter and core HU" in printed
    )
    page = (tmp_path / "report.html").read_text()
    assert (
        page.count("data:image/png") - page.count("<figure>") == 5
        and "&lt;b&gt;$rod$" in page
        and "<b>" not in page
        and "http" not in page.split("<img")[0]
    )


def test_the_simple_baselines_never_see_the_scored_folds_labels(phantom_table):
    examples = load_examples(phantom_table, lambda _: 10)
    examples = [replace(e, fold=int(e.patient[1:]) % 5) for e in examples]
    relabelled = [replace(e, label="rod") if e.fold == 3 else e for e in examples]
    for name in SIMPLE_BASELINES:
        true, other = (
            run_baseline(Cohort(table, classes_of(examples)), name).probabilities
            for table in (examples, relabelled)
        )
        is_same = (true == other).all(axis=1)
        assert is_same.tolist() == [example.fold == 3 for example in examples]


def test_a_patient_in_two_folds_is_refused(phantom_table):
    examples = [
        replace(e, fold=n % 5) for n, e in enumerate(load_examples(phantom_table, lambda _: 10))
    ]
    with refused("invalid_table", "exactly one fold"):
        Cohort(examples, classes_of(examples)).held_out()


def test_an_exported_model_is_scored_on_a_users_table(
    cli, phantom_table, four_class_model, tmp_path
):
    cli("evaluate", phantom_table, "--model", four_class_model, "--keep-seen", "-o", tmp_path)
    methods = json.loads((tmp_path / "evaluation.json").read_text())["label_rules"]["label column"][
        "methods"
    ]
    assert (
        methods["model"]["accuracy"]["value"] > 0.9 > 0.5 > methods["diameter"]["accuracy"]["value"]
    )
    assert "benign, malignant" in cli(
        "evaluate", phantom_table, "--model", "shipped", "-o", tmp_path, status=1
    )


def test_the_manifests_baseline_is_what_the_real_folds_give(real_data):
    examples = load_examples(real_data / "lidc-cubes/nodules.csv", lambda _: 6)
    cohort = Cohort(examples, classes_of(examples))
    labelled = cohort.truth >= 0
    auc = measure(cohort.truth[labelled], run_baseline(cohort, "diameter").probabilities[labelled])[
        0
    ]
    stated = read_manifest(shipped_repository()).figures
    assert (stated["lesions"], stated["methods"]["diameter"]["auc"]["value"]) == (
        labelled.sum(),
        pytest.approx(auc, abs=1e-3),
    )
