"""The figures that set a model beside radiologists and real diagnoses."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mvcnet.tables import write_table
from tests.support.tables import rows_of

# Its cubes and outlines have flipped axes, which makes a mask's reader look for the scan.
FLIPPED = "LIDC-IDRI-0671"


def test_real_readers_and_diagnoses_are_scored_beside_the_model(cli, real_data, tmp_path):
    folder = real_data / "lidc-cubes"
    diagnoses = rows_of(folder / "diagnoses.csv")[:20]
    patients = {FLIPPED, *(row["patient_id"] for row in diagnoses)}
    nodules = [row for row in rows_of(folder / "nodules.csv") if row["patient_id"] in patients]
    write_table(tmp_path / "nodules.csv", nodules)
    for row, unknown in zip(diagnoses, ("Unknown", "NA", ""), strict=False):
        row["diagnosis"] = unknown
    write_table(tmp_path / "diagnoses.csv", diagnoses)
    options = ["--scans", folder, "--readers", folder / "readers.csv", "-o", tmp_path]
    cli("evaluate", tmp_path / "nodules.csv", "--model", "shipped", "--keep-seen", *options)
    figures = json.loads((tmp_path / "evaluation.json").read_text())

    readings, gaps_mm = rows_of(folder / "readers.csv"), []
    for nodule in nodules:
        own = [float(r["longest_mm"]) for r in readings if r["lesion_id"] == nodule["lesion_id"]]
        gaps_mm += [abs(mm - (sum(own) - mm) / (len(own) - 1)) for mm in own]
    readers = figures["agreement_with_readers"]
    assert readers["median error of the diameter, mm"]["one reader"] == pytest.approx(
        np.median(gaps_mm), abs=1e-3
    )
    assert 0.7 < readers["mean Dice"]["one reader"] < readers["mean Dice"]["model"] < 0.95

    known = diagnoses[3:]
    largest_mm = [
        max(float(n["diameter_mm"]) for n in nodules if n["patient_id"] == row["patient_id"])
        for row in known
    ]
    auc = roc_auc_score([row["diagnosis"] != "benign" for row in known], largest_mm)
    by_diameter = figures["diagnoses"]["diameter"]
    assert (by_diameter["patients"], by_diameter["auc"]) == (17, pytest.approx(auc, abs=1e-3))


@pytest.mark.parametrize(
    "option, lacking", [("--readers", "outline"), ("--diagnoses", "diagnosis")]
)
def test_a_wrong_table_is_refused_before_training(cli, phantom_table, tmp_path, option, lacking):
    assert lacking in cli(
        "evaluate", phantom_table, option, phantom_table, "-o", tmp_path, status=1
    )
    assert not (tmp_path / "stages").exists()
