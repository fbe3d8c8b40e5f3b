import csv

import numpy as np
import pyarrow.parquet
import pydicom
import pytest
from PIL import Image

from mvcnet.scan.dicom.scan import DicomScan
from mvcnet_server.demo.synthetic import NODULES


def test_the_demo_says_that_it_is_synthetic_and_gives_both_classes(cli):
    printed = cli("demo")
    assert "synthetic" in printed and "LIDC-IDRI-" in printed
    ratings = [line.split()[1] for line in printed.splitlines() if line.startswith("Rating")]
    assert ratings == ["high", "low"]


def test_diagnose_prints_a_table_and_saves_pictures_and_reports(cli, chest, tmp_path):
    lesion = ["--center-pixel", "98,194", "--instance-number", 60, "--diameter-mm", 22]
    printed = cli(
        "diagnose",
        chest,
        *lesion,
        "--preview",
        tmp_path / "out.png",
        "--report",
        tmp_path / "dicom",
    )
    assert "LPS (-78.0, 18.0, 22.5)" in printed and "malignant" in printed
    assert Image.open(tmp_path / "out.png").width > 400
    assert sorted(pydicom.dcmread(path).Modality for path in (tmp_path / "dicom").iterdir()) == [
        "OT",
        "SEG",
        "SR",
    ]
    assert "[center_outside_scan]" in cli(
        "diagnose", chest, "--center-lps-mm", "0,0,999", "--diameter-mm", 9, status=1
    )
    assert "[no_lesion]" in cli("diagnose", chest, "--center-lps-mm", "14,-38,-48")


@pytest.fixture
def table(chest, tmp_path):
    (path := tmp_path / "lesions.csv").write_text(
        "lesion_id,scan,x_mm,y_mm,z_mm,diameter_mm\n"
        f"=big,{chest},-78,18,22,22\n"
        "lost,missing,0,0,0,9\n"
        f"outside,{chest},0,0,999,9\n"
        f"typo,{chest},0,O,0,9\n"
        f"heart,{chest},14,-38,-48,9\n"
        f"small,{chest},88,30,-30,7\n"
    )
    return path


def test_batch_records_failing_rows_goes_on_and_opens_each_scan_once(
    cli, client, table, chest, monkeypatch
):
    opened, initialise = [], DicomScan.__init__
    monkeypatch.setattr(
        DicomScan, "__init__", lambda *arguments: opened.append(1) or initialise(*arguments)
    )
    output = table.with_name("out.csv")
    assert "3 rows failed" in cli("batch", table, "-o", output, status=1)
    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert len(opened) == 1
    assert [(r["lesion_id"], r["predicted_label"] or r["abstained"] or r["error_code"]) for r in rows] == [
        ("'=big", "malignant"), ("lost", "no_scan"), ("outside", "center_outside_scan"),
        ("typo", "invalid_table"), ("heart", "no_lesion"), ("small", "benign"),
    ]  # fmt: skip
    expected = client.diagnose(chest, NODULES[0]).lesions[0].probabilities["benign"]
    assert float(rows[0]["probability_benign"]) == pytest.approx(expected, rel=1e-3)
    assert "new .csv" in cli("batch", table, "-o", table, status=1)


def test_parquet_holds_the_embeddings(cli, client, gateway, table, chest):
    cli(
        "batch",
        table,
        "-o",
        output := table.with_name("out.parquet"),
        "--server",
        gateway.url,
        status=1,
    )
    first, failed, *_ = pyarrow.parquet.read_table(output).to_pylist()
    expected = client.diagnose(chest, NODULES[0]).lesions[0]
    np.testing.assert_allclose(first["embedding_yz_minus"], expected.embeddings[-1], atol=1e-4)
    assert (first["lesion_id"], failed["embedding_axial"]) == ("=big", None)
