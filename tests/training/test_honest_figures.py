"""An evaluation says which class is positive, scores only new patients, and shows its errors."""

import json
import re

import numpy as np
import pytest
import torch
from sklearn import metrics as reference

from mvcnet.model import read_manifest, read_reference
from mvcnet.tables import write_table
from mvcnet_training.data.examples import Example, load_examples
from mvcnet_training.data.labels import parse_mapping, relabelled, with_positive_last
from mvcnet_training.data.patients import with_patients_merged
from mvcnet_training.evaluation import metrics
from mvcnet_training.evaluation.cohort import Cohort
from mvcnet_training.evaluation.outputs import report
from mvcnet_training.evaluation.overlap import Seen
from mvcnet_training.evaluation.remembering import RememberingOutliner
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.recipes.recipe import Rating
from tests.support.checks import refused
from tests.support.tables import rows_of


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    """The intervals and the t-SNE plot take most of a small evaluation's time."""
    monkeypatch.setattr(metrics, "_RESAMPLES", 10)
    monkeypatch.setattr(report, "_TSNE_LESIONS", 3)


def figures_in(folder):
    return json.loads((folder / "evaluation.json").read_text())


def two_classes(yes, no):
    """The calcified phantoms against the rest, with two of those labelled wrongly."""
    return lambda n, row: {"label": yes if row["label"] == "calcified" or n in (0, 22) else no}


def test_sensitivity_is_of_the_named_class_and_the_predictions_give_it(
    cli, table_like, quick_recipe, tmp_path
):
    table = table_like(two_classes("cancer", "normal"))
    given = ["evaluate", table, "--recipe", quick_recipe, "--no-network-baselines", "-o", tmp_path]
    assert "--positive" in cli(*given, status=1)
    printed = cli(*given, "--positive", "cancer")
    assert "The positive class is cancer." in printed and "28 normal, 12 cancer." in printed
    rows, figures = rows_of(tmp_path / "predictions.csv"), figures_in(tmp_path)
    truth, called = ([row[column] for row in rows] for column in ("label", "predicted"))
    model = figures["label_rules"]["label column"]["methods"]["model"]
    recalls = reference.recall_score(truth, called, labels=["cancer", "normal"], average=None)
    shares = [float(row["probability_cancer"]) for row in rows]
    assert len(rows) == 40 and recalls[0] < recalls[1]
    assert [
        model[name]["value"] for name in ("sensitivity", "specificity", "auc")
    ] == pytest.approx(
        [*recalls, reference.roc_auc_score(np.equal(truth, "cancer"), shares)], abs=3e-3
    )
    wrong = [row for row in rows if row["label"] != row["predicted"]]
    wrong.sort(key=lambda row: float(row[f"probability_{row['label']}"]))
    shown = re.findall(r"<figcaption>(\d+):", (tmp_path / "report.html").read_text())
    assert shown == [row["lesion_id"] for row in wrong] and {"1", "23"} <= set(shown)


@pytest.mark.parametrize(
    ("classes", "positive", "rating", "expected"),
    [
        (("benign", "malignant"), None, None, "malignant"),
        (("Malignant", "benign"), None, None, "Malignant"),
        (("benign", "malignant"), "benign", None, "benign"),
        (("0", "1"), "0.0", None, "0"),
        (
            ("high", "low"),
            None,
            Rating(column="grade", classes=("low", "high"), midpoint=2),
            "high",
        ),
    ],
)
def test_what_names_the_positive_class(classes, positive, rating, expected):
    assert with_positive_last(classes, positive, rating)[1] == expected


@pytest.mark.parametrize(
    ("classes", "positive"), [(("0", "1"), None), (("a", "b"), "c"), (("a", "b", "c"), "a")]
)
def test_a_positive_class_is_not_guessed(classes, positive):
    with refused("invalid_settings", "--positive"):
        with_positive_last(classes, positive, None)


@pytest.mark.parametrize("shares", [(0.3, 0.7), (0.85, 0.1, 0.05)])
def test_the_area_under_the_plotted_curve_is_the_tables_auc(shares):
    rng = np.random.default_rng(0)
    truth = rng.choice(len(shares), 200, p=shares)
    scores = np.multiply(shares, rng.integers(4, 8, (200, len(shares))))  # with ties
    probabilities = scores / scores.sum(axis=1, keepdims=True)
    ranked = probabilities[:, 1] if len(shares) == 2 else probabilities
    assert reference.auc(*metrics.roc(truth, probabilities)) == pytest.approx(
        reference.roc_auc_score(truth, ranked, multi_class="ovr"), abs=1e-6
    )


@pytest.mark.parametrize("pairs", [["0"], ["=benign"], ["1=benign", "1.0=malignant"]])
def test_a_mapping_that_says_nothing_or_two_things(pairs):
    with refused("invalid_settings", "0=benign"):
        parse_mapping(pairs)


def test_one_scan_under_two_patient_ids_stays_in_one_fold(table_like, phantom_table):
    def copied(number, row):
        return {"patient_id": f"q{number}", "scan": phantom_table.with_name(f"{number % 20}.mha")}

    examples, _ = with_patients_merged(load_examples(table_like(copied), lambda _: 10), [])
    folds = Cohort(examples, ("calcified", "rod", "shell", "solid")).folds
    assert folds[:20].tolist() == folds[20:].tolist() and set(folds) == set(range(5))


def test_a_fold_column_may_not_part_the_cubes_of_one_scan(cli, table_like, phantom_table, tmp_path):
    def twice(number, row):
        own = {"patient_id": f"q{number}", "fold": number, "x_mm": float(row["x_mm"]) + number}
        return own | {"scan": phantom_table.with_name("0.mha")} if number < 2 else None

    cli("dataset", "table", table_like(twice), "-o", tmp_path / "cut")
    examples, _ = with_patients_merged(
        load_examples(tmp_path / "cut/lesions.csv", lambda _: 10), []
    )
    with refused("invalid_table", "q0 and q1 are tied by one scan"):
        Cohort(examples, ("calcified", "solid")).held_out()


def test_a_models_own_patients_are_left_out_and_only_its_evaluation_is_exported(
    cli, table_like, quick_recipe, tmp_path
):
    def row_of(number, row):
        label = "1.0" if row["label"] == "calcified" else "0"
        return {"patient_id": f"hospital-{number}", "label": label}

    run, model, scored = (tmp_path / name for name in ("run", "model", "scored"))
    labels = ["--labels", "0=soft", "1=hard"]
    options = [*labels, "--positive", "hard", "--no-network-baselines", "-o", scored]
    export = ["export", run, "--evaluation", scored / "evaluation.json", "-o", model]
    trained_on = table_like(lambda n, row: row_of(n, row) if n < 16 else None, "first.csv")
    cli("train", trained_on, "--recipe", quick_recipe, *labels, "--name", "ours", "-o", run)

    fewer = table_like(lambda n, row: row_of(n, row) if n < 15 else None)
    cli("evaluate", fewer, "--recipe", quick_recipe, "--folds", 0, *options)
    assert "other lesions" in cli(*export, status=1)
    (other := tmp_path / "other.toml").write_text(
        quick_recipe.read_text().replace("{}", "{ penalty = 2 }")
    )
    cli("evaluate", trained_on, "--recipe", other, "--folds", 0, *options)
    assert "another recipe" in cli(*export, status=1)
    cli("evaluate", trained_on, "--recipe", quick_recipe, *options)
    cli(*export)
    manifest = read_manifest(model)
    assert (manifest.name, manifest.figures["positive_class"]) == ("ours", "hard")
    assert load_checkpoint(run).provenance.patients
    assert not load_checkpoint(model).provenance.patients
    assert not [p for p in model.rglob("*") if p.is_file() and b"hospital" in p.read_bytes()]

    # The first 16 scans come back under new ids, and one new scan is of a known patient.
    renamed = table_like(
        lambda n, row: row_of(n, row) | {"patient_id": "hospital-3" if n == 39 else f"new-{n}"}
    )
    for start, left_out in ((["--model", model], 16), (["--init", run], 17)):
        assert f"{left_out} lesions are left out" in cli("evaluate", renamed, *start, *options)
        found = figures_in(scored)["label_rules"]["label column"]
        assert found["lesions"] == 40 - left_out and found["methods"]["model"]["auc"]["value"] > 0.9
        rows = rows_of(scored / "predictions.csv")
        assert [row["seen_in_training"] for row in rows[:17]] == ["True"] * 16 + ["False"]
        assert not any(row["predicted"] for row in rows[:16])

    assert "16 of these 16" in cli("evaluate", trained_on, "--model", model, *options, status=1)
    assert "TOO GOOD" in cli("evaluate", trained_on, "--model", model, "--keep-seen", *options)
    assert "--keep-seen" in cli(*export, status=1)
    cli("export", run, "--lesions", trained_on, "-o", model)
    assert {lesion.label for lesion in read_reference(model).lesions} == {"soft", "hard"}


def test_the_shipped_model_knows_its_nodules_under_any_id(real_data, lidc, tmp_path):
    def anonymous(row, folder, **more):
        place = {name: row[name] for name in ("x_mm", "y_mm", "z_mm", "diameter_mm")}
        return place | {"scan": folder / row["image"]} | more

    folder = real_data / "lidc-cubes"
    own, stranger = rows_of(folder / "nodules.csv")[::100], rows_of(lidc / "cubes.csv")
    rows = [
        anonymous(stranger[0], lidc, patient_id=own[0]["patient_id"]),
        anonymous(stranger[1], lidc, patient_id="by UID", series_uid=own[1]["series_uid"]),
        anonymous(stranger[2], lidc, patient_id="new"),
        *(anonymous(row, folder, patient_id=f"renamed {n}") for n, row in enumerate(own)),
    ]
    write_table(tmp_path / "mixed.csv", rows)
    examples = load_examples(tmp_path / "mixed.csv", lambda _: 96)
    found = Seen.by("shipped", load_checkpoint("shipped")).patients_among(examples, [])
    assert found == {row["patient_id"] for row in rows} - {"new"}


@pytest.mark.parametrize(
    ("labels", "classes", "expected"),
    [
        (["0.0", "1.0", "1", None], (), ["0", "1", "1", None]),  # as pandas writes beside a gap
        (["0", "1.0"], ("0.0", "1.0"), ["0.0", "1.0"]),
        (["162.0", "162.9"], (), ["162.0", "162.9"]),
    ],
)
def test_a_whole_number_is_one_class_however_it_is_written(labels, classes, expected):
    examples = [Example("1", "P", None, label) for label in labels]
    assert [example.label for example in relabelled(examples, {}, classes)] == expected


def test_every_row_that_cannot_be_cut_is_named_at_once(table_like):
    faults = {2: {"scan": "lost.nii"}, 5: {"x_mm": 9000}}
    table = table_like(lambda n, row: faults.get(n, {}) if n < 8 else None)
    with refused("no_scan", "2 of the 8 rows", "line 4: ", "lost.nii", "line 7: ", "outside"):
        load_examples(table, lambda _: 20)


@torch.no_grad()
def test_a_remembering_outliner_answers_alike_and_outlines_a_kept_field_once():
    trained = load_checkpoint("shipped").outliner.eval()
    remembering, outlined = RememberingOutliner(trained, capacity=2), []
    remembering.fine.register_forward_hook(lambda _, cells, __: outlined.append(len(cells[0])))
    fields = 300 * torch.randn(3, 32, 32, 32, generator=torch.Generator().manual_seed(0))
    for rows in ([0, 1], [1, 2, 0], [1], [2]):
        torch.testing.assert_close(remembering(fields[rows]), trained(fields[rows]))
    assert outlined == [2, 1, 1]
