"""`diagnose_table`: the tables that it takes, and the one that it gives."""

import csv
import datetime
import itertools
import pickle
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from mvcnet.tables import lesion_of, read_lesion_table
from mvcnet_client import Client
from tests.support.checks import refused
from tests.support.manual import code_blocks
from tests.support.proxy import running_proxy

PLACE = ["image", "x_mm", "y_mm", "z_mm"]


@pytest.fixture
def cubes(real_data, monkeypatch):
    """Three real nodules, whose paths count from the working directory."""
    monkeypatch.chdir(real_data / "lidc-cubes")
    return pd.read_csv("nodules.csv").iloc[[40, 1, 300]][["lesion_id", "patient_id", *PLACE]]


def test_each_row_has_what_diagnose_says_of_it(local, client, cubes):
    filters = {"similar": 3, "similar_label": "benign", "similar_min_diameter_mm": 8}
    table = local.diagnose_table(cubes, **filters)
    assert client.diagnose_table(cubes, **filters) == table
    for row in table.to_pylist():
        point = {"center_lps_mm": (row["x_mm"], row["y_mm"], row["z_mm"])}
        diagnosis = client.diagnose(row["image"], point, patient_key=row["patient_id"], **filters)
        (expected,) = diagnosis.lesions
        assert row["probability_malignant"] == expected.probabilities["malignant"]
        assert row["volume_mm3"] == expected.measured.volume_mm3
        np.testing.assert_array_equal(row["embedding_coronal"], expected.embeddings[1])
        assert row["similar_lesion_ids"] == [other.id for other in expected.similar]
        assert row["similarities"] == [other.similarity for other in expected.similar]
        assert row["similar_labels"] == ["benign"] * 3


def test_every_kind_of_table_gives_the_same_results(local, cubes, tmp_path):
    expected = local.diagnose_table(cubes)["search_vector"]
    cubes.to_csv(tmp_path / "t.csv")
    cubes.to_excel(tmp_path / "t.xlsx")
    cubes.to_parquet(tmp_path / "t.parquet")
    with_paths = cubes.assign(image=[Path(name) for name in cubes["image"]])
    tables = [
        with_paths,
        with_paths.to_dict("records"),
        cubes.to_dict("list"),
        pl.from_pandas(cubes),
        pl.DataFrame(with_paths.to_dict("list")),
        pa.Table.from_pandas(cubes),
        *tmp_path.glob("t.*"),
    ]
    for table in tables:
        results = local.diagnose_table(table, scans=Path.cwd())
        assert results["search_vector"] == expected
        assert results["image"].to_pylist() == list(cubes["image"])
    beside_the_file = local.diagnose_table(str(tmp_path / "t.csv")).to_pylist()
    assert str(tmp_path / "cubes") in beside_the_file[0]["error"]
    assert [row["unnamed_1"] for row in beside_the_file] == ["40", "1", "300"]


@pytest.mark.parametrize("index", [None, "lesion_id", ["site", "error"]])
def test_a_frame_comes_back_with_its_types_order_and_index(local, cubes, index, caplog):
    frame = cubes.assign(
        patient_id=[7, 8, 9],
        site=pd.Categorical(["b", "a", "b"]),
        age=pd.array([61, None, 70], "Int64"),
        seen=pd.to_datetime(["2020-01-02", None, "2021-03-04"], utc=True),
        features=[[1.0], [2.0, 3.0], []],
        Note=[" =1 ", "", None],
        note=[True, False, True],
        volume_mm3=pd.array([1, None, 3], "Int16"),
        given_volume_mm3=["x", "y", "z"],
        error=[0.1, 0.2, 0.3],
    )
    frame = frame.set_index(index) if index else frame
    before = frame.copy()
    results = local.diagnose_table(frame).to_pandas()
    moved = {"volume_mm3": "given_given_volume_mm3", "error": "given_error"}
    expected = frame.rename(columns=moved).rename_axis(index=lambda name: moved.get(name, name))
    pd.testing.assert_frame_equal(results.iloc[:, : frame.shape[1]], expected)
    pd.testing.assert_frame_equal(frame, before)
    assert results["error"].isna().all() and (results["volume_mm3"] > 20).all()
    assert "'error' is now 'given_error'" in caplog.text


def test_binned_ages_come_back_as_ordered_text(local, cubes):
    results = local.diagnose_table(
        cubes.assign(age=pd.cut([70, 9, 50], [5, 10, 60, 99]))
    ).to_pandas()
    assert list(results["age"].sort_values()) == ["(5, 10]", "(10, 60]", "(60, 99]"]


def test_polars_gets_its_own_columns_back(local, cubes):
    frame = pl.from_pandas(cubes).with_columns(
        day=datetime.date(2020, 1, 2), fold=pl.Series([1, 2, None], dtype=pl.UInt8)
    )
    results = pl.from_arrow(local.diagnose_table(frame)).select(frame.columns)
    assert results.equals(frame) and results.schema == frame.schema


def test_a_bad_row_gets_an_error_and_keeps_its_place(local, cubes):
    good = cubes.iloc[0].to_dict()
    rows = [
        good | {"image": "lost.mha"},
        {},
        good | {"x_mm": "left"},
        good | {"z_mm": 9000.0},
        good | {"image": None, "series_uid": "1" * 5000},
        good | {"patient_id": "\0", "extra": 5},
        {"lesion_id": "Total"},
    ]
    results = local.diagnose_table(rows)
    assert results["error_code"].to_pylist() == [
        "no_scan", "invalid_table", "invalid_table", "center_outside_scan", "no_scan", None, "invalid_table",
    ]  # fmt: skip
    assert results["extra"].to_pylist() == [None] * 5 + [5, None]
    assert results["x_mm"][2].as_py() == "left" and "row 3" in results["error"][2].as_py()


def test_a_table_with_no_rows_has_the_same_columns(local, cubes):
    empty, full = local.diagnose_table(cubes[:0]), local.diagnose_table(cubes)
    assert len(empty) == 0 and empty.schema == full.schema


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (np.zeros((2, 4)), "list of dicts"),
        (pd.Series({"scan": "a", "x_mm": 1}), "Series"),
        (pl.LazyFrame({"scan": ["a"]}), "LazyFrame"),
        ({"scan": "a", "x_mm": 1}, "single row in a list"),
        ([{"scan": "a", "x_mm": 1, "y_mm": 2}], "z_lps_mm"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "Duplicate"),
        (pd.DataFrame({"scan": ["a"], "i": [5], "j": [6], "k": [7]}).to_dict(), "not a dict"),
        ([{"scan": "a", "x": 1, "y": 2, "z": 3}], "x_ras_mm,y_ras_mm,z_ras_mm as in 3D Slicer"),
        ("lost.csv", "lost.csv"),
    ],
)
def test_what_is_no_lesion_table_is_refused(local, table, words):
    with refused("invalid_table", words):
        local.diagnose_table(table)


def test_the_bar_counts_the_rows(local, cubes, capsys):
    local.diagnose_table(cubes)
    assert capsys.readouterr().err == ""
    local.diagnose_table(cubes, progress=True)
    assert "3/3" in capsys.readouterr().err


def test_batch_writes_that_table_and_it_is_a_lesion_table_again(cli, cubes, tmp_path):
    own = cubes.assign(x_mm=-cubes["x_mm"], y_mm=-cubes["y_mm"], code=["007", "=1+1", None])
    own = own.rename(columns={f"{axis}_mm": f"{axis}_ras_mm" for axis in "xyz"})
    own.to_csv(table := tmp_path / "t.csv", index=False)
    flags = ["--scans", ".", "--similar", 2, "--similar-label", "malignant"]
    for name in ("o.parquet", "o.csv"):
        cli("batch", table, "-o", tmp_path / name, *flags)
        centers = [lesion_of(row).center_lps_mm for row in read_lesion_table(tmp_path / name)]
        assert centers == list(cubes[PLACE[1:]].itertuples(index=False, name=None))
    with Client.local() as local:
        expected = local.diagnose_table(table, scans=".", similar=2, similar_label="malignant")
    assert pyarrow.parquet.read_table(tmp_path / "o.parquet").to_pylist() == expected.to_pylist()
    rows = list(csv.DictReader((tmp_path / "o.csv").read_text().splitlines()))
    assert [row["code"] for row in rows] == ["007", "'=1+1", ""]
    assert list(rows[0])[: own.shape[1]] == list(own)
    assert rows[0]["similar_labels"] == "malignant malignant"
    assert list(map(float, rows[0]["similarities"].split())) == expected["similarities"][0].as_py()
    assert {"lesion_id", "patient_id", "scan", "series_uid", "given_label"} <= rows[0].keys()


def test_a_filled_cell_under_an_empty_header_may_be_half_a_number(local, tmp_path):
    (table := tmp_path / "t.csv").write_text("scan,x_mm,y_mm,z_mm,diameter_mm,\na,1,2,3,12,5\n")
    with refused("invalid_table", "line 2", "column 6", "no header"):
        local.diagnose_table(table)


def test_an_error_names_the_callers_own_column(local, cubes):
    frame = cubes.rename(columns={"x_mm": "coordX"})
    frame.iloc[0, 3] = frame.iloc[1, 3:] = np.nan
    errors = local.diagnose_table(frame)["error"].to_pylist()
    assert "row 1: coordX is empty" in errors[0]
    assert errors[1].endswith("as the columns coordX,y_mm,z_mm.")


def test_columns_that_arrow_has_no_type_for_do_not_stop_a_table(local, cubes):
    frame = cubes.assign(smoker=pd.arrays.SparseArray([0, 0, 1]), phase=[1j, 2j, 3j])
    results = local.diagnose_table(frame).to_pandas()
    assert results["smoker"].tolist() == [0, 0, 1]
    assert results["phase"].tolist() == ["1j", "2j", "3j"]


def test_a_gateway_that_stops_midway_costs_only_the_rows_that_are_left(
    gateway, local, cubes, caplog
):
    with running_proxy(gateway.url) as proxy, Client(proxy.url, retries=0) as client:
        examine = client.examiner.examine

        def then_stop(*arguments):
            findings = examine(*arguments)
            proxy.fail("POST")
            return findings

        client.examiner.examine = then_stop
        results = client.diagnose_table(cubes)
        assert results[:1] == local.diagnose_table(cubes)[:1]
        assert results["error_code"].to_pylist() == [None, *["gateway_unreachable"] * 2]
        assert "Stopped after 1 of 3 rows" in caplog.text
        proxy.fail("POST")
        with refused("gateway_unreachable"):
            client.diagnose_table(cubes)


def interrupt_after(client, monkeypatch, requests):
    examine, made = client.examiner.examine, itertools.count()

    def interrupted(*arguments):
        if next(made) == requests:
            signal.raise_signal(signal.SIGINT)
        return examine(*arguments)

    monkeypatch.setattr(client.examiner, "examine", interrupted)


def test_ctrl_c_keeps_the_finished_rows_and_the_manual_finishes_the_rest(
    local, cubes, monkeypatch, caplog
):
    expected = local.diagnose_table(cubes)
    interrupt_after(local, monkeypatch, requests=2)
    results = local.diagnose_table(cubes)
    assert results[:2] == expected[:2]
    assert results["error_code"].to_pylist() == [None, None, "interrupted"]
    assert "Stopped after 2 of 3 rows" in caplog.text
    (code,) = [block for _, block in code_blocks("notebook.md") if "left =" in block]
    names = {"pd": pd, "client": local, "lesions": cubes, "results": results.to_pandas()}
    exec(code, names)
    pd.testing.assert_frame_equal(names["results"], expected.to_pandas())


def test_ctrl_c_before_any_result_is_raised(local, cubes, monkeypatch):
    interrupt_after(local, monkeypatch, requests=0)
    with pytest.raises(KeyboardInterrupt):
        local.diagnose_table(cubes)


def test_a_client_says_why_it_cannot_go_to_another_process(local):
    with pytest.raises(TypeError, match="Open one there"):
        pickle.dumps(local)
