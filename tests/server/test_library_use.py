"""The library as a user meets it: own ids, listing, import and export."""

import csv
import json

import httpx
import pytest
import SimpleITK as sitk

from mvcnet.cli import main
from mvcnet.schema import Labelling, PacsRequest
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.checks import assert_problem, post
from tests.support.disks import small_disk
from tests.support.library import OTHER_CENTER, at, cut, pair
from tests.support.phantoms import CENTER

HEADER = "lesion_id,scan,x_mm,y_mm,z_mm,label,patient_id,Follow-up (months),Note"
FIRST = "N-1,a.mha,11.3,-23.7,41.9,benign,P1,007,=1+1"
SECOND = 'N-2,a.mha,11.3,-23.7,55.9,malignant,P1,,"two, words"'


@pytest.fixture
def site(tmp_path):
    """A client of a gateway with an empty library, beside the volumes a.mha and b.mha."""
    for seed, name in enumerate("ab", 1):
        sitk.WriteImage(pair(seed), tmp_path / f"{name}.mha")
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        client.url = gateway.url
        yield client


@pytest.fixture
def library(cli, site):
    return lambda *arguments, **options: cli("library", *arguments, "--server", site.url, **options)


@pytest.fixture
def notes_of_import(site, capsys):
    """Imports a table with no failing row, and gives what was said of single rows."""

    def run(path):
        assert main(["library", "import", str(path), "--server", site.url]) == 0
        return capsys.readouterr().err

    return run


def table(folder, *rows):
    (path := folder / "table.csv").write_text("\n".join([HEADER, *rows]))
    return path


def said(client):
    return [(s.lesion_id, s.label, s.patient_key, s.metadata) for s in client.list_lesions()]


def test_own_ids_and_columns_are_shown_and_come_back_from_an_export(site, library, cli, tmp_path):
    assert "2 added" in library("import", table(tmp_path, FIRST, SECOND))
    typed = {
        "size": 3,
        "label": "not the label",
        "note": "beside Note",
        "padded": " x ",
        "none": "",
    }
    site.add_lesions(tmp_path / "b.mha", at(CENTER), metadata=typed)
    site.add_lesions(tmp_path / "b.mha", at((0, -12, 36)))  # lung, with no diameter
    expected = [
        ("N-1", "benign", "P1", {"Follow-up (months)": "007", "Note": "=1+1"}),
        ("N-2", "malignant", "P1", {"Note": "two, words"}),
        (None, None, None, typed),
        (None, None, None, {}),
    ]
    assert said(site) == expected
    assert "N-2" in library("list", "--label", "malignant")
    found = site.diagnose(pair(3), at(CENTER), similar_label="benign", similar_source="site")
    assert [s.lesion_id for s in found.lesions[0].similar] == ["N-1"]
    for lesion in site.list_lesions():
        assert httpx.get(site.url + lesion.picture).content.startswith(b"\x89PNG")

    library("export", tmp_path / "out")
    exported = tmp_path / "out/lesions.csv"
    first = next(csv.DictReader(exported.read_text().splitlines()))
    assert (first["lesion_id"], first["Follow-up (months)"], first["Note"]) == (
        "N-1",
        "007",
        "'=1+1",
    )
    assert "4 already there" in library("import", exported)
    with running_gateway(tmp_path / "other") as gateway, Client(gateway.url) as other:
        assert "abstains on 1" in cli("library", "import", exported, "--server", gateway.url)
        assert said(other) == expected
        assert [s.id for s in other.list_lesions()] == [s.id for s in site.list_lesions()]


def test_an_import_undoes_no_relabel_and_no_erasure_unless_asked(site, library, tmp_path):
    rows = table(tmp_path, FIRST, SECOND)
    library("import", rows)
    library("export", tmp_path / "out")
    first, second = site.list_lesions()
    library("erase", second.id)
    for label in "", "carcinoid":
        library("relabel", first.id, label)
        for path in rows, tmp_path / "out/lesions.csv":
            printed = library("import", path)
            assert "1 left as the library has them" in printed and "1 left erased" in printed
            assert [s.label for s in site.list_lesions()] == [label or None]
    assert "1 added, 1 changed" in library("import", rows, "--overwrite", "--restore-erased")
    assert [s.label for s in site.list_lesions()] == ["benign", "malignant"]


def test_a_later_table_changes_its_own_cells_and_keeps_the_others(
    site, library, notes_of_import, tmp_path
):
    library("import", table(tmp_path, FIRST))
    later = tmp_path / "later.csv"

    def write(header, cells):
        later.write_text(f"scan,x_mm,y_mm,z_mm,{header}\na.mha,11.3,-23.7,41.9,{cells}")
        return later

    assert "1 already there" in library("import", write("Note", "=1+1"))
    write("Follow-up (months),Note,Stage", ",grew,IA")
    assert "column Note '=1+1' (the table has 'grew')" in notes_of_import(later)
    assert "1 changed" in library("import", later, "--overwrite")
    cells = {"Follow-up (months)": "007", "Note": "grew", "Stage": "IA"}
    assert said(site) == [("N-1", "benign", "P1", cells)]
    library("add", tmp_path / "a.mha", "--annotations", write("Stage", "IB"))
    assert said(site) == [("N-1", "benign", "P1", cells | {"Stage": "IB"})]

    library("import", write("Long", "x" * 9000), "--overwrite")
    errors = library("import", write("Longer", "x" * 9000), "--overwrite", status=1)
    assert "line 2: metadata: it is larger" in errors
    as_format_1 = {"my_note": "old"}
    site.add_lesions(tmp_path / "a.mha", at(CENTER), metadata=as_format_1)
    assert "1 already there" in library("import", write("My Note", "old"))
    assert site.list_lesions()[0].metadata == as_format_1


def test_a_second_row_of_a_lesion_fills_gaps_and_loses_no_cell_unsaid(
    site, notes_of_import, tmp_path
):
    rows = "N-1,a.mha,11.3,-23.7,41.9,,P1,,first", "N-9,a.mha,12.3,-23.7,41.9,benign,,12,second"
    printed = notes_of_import(table(tmp_path, *rows))
    assert "line 3: table.csv, line 2 marks the same lesion" in printed
    assert "own id 'N-1' (the table has 'N-9')" in printed
    assert "column Note 'first' (the table has 'second')" in printed
    assert said(site) == [("N-1", "benign", "P1", {"Note": "first", "Follow-up (months)": "12"})]


def test_an_erased_lesion_stays_erased_at_any_point_and_its_neighbour_is_added(
    site, library, tmp_path
):
    library("import", table(tmp_path, FIRST))
    (lesion,) = site.list_lesions()
    errors = library("erase", "mistyped", lesion.id, status=1)
    assert "Erased 1 of 2" in errors and "'mistyped'" in errors
    others = [FIRST.replace("11.3,-23.7", point) for point in ("14,-23.7", "9.5,-21.5")]
    assert "1 added, 2 left erased" in library("import", table(tmp_path, *others, SECOND))
    assert "1 added" in library("import", table(tmp_path, FIRST.replace("a.mha", "b.mha")))


def test_an_import_refuses_rows_that_give_one_lesion_two_labels(site, library, tmp_path):
    rival = "N-3,a.mha,12.3,-23.7,41.9,malignant,P1,,"
    errors = library("import", table(tmp_path, FIRST, SECOND, rival), status=1)
    assert "line 2: another row" in errors and "line 4: another row" in errors
    assert [s.lesion_id for s in site.list_lesions()] == ["N-2"]
    agreeing = table(tmp_path, FIRST, SECOND, rival.replace("malignant", "benign"))
    assert "1 added, 2 already there" in library("import", agreeing)

    sitk.WriteImage(pair(1), tmp_path / "copy.nii.gz")
    across_files = table(tmp_path, rival.replace("a.mha", "copy.nii.gz"), FIRST)
    assert "line 3 marks the same" in library("import", across_files, "--overwrite", status=1)
    assert [(s.lesion_id, s.label) for s in site.list_lesions()] == [
        ("N-2", "malignant"),
        ("N-1", "benign"),
    ]


def test_a_table_as_annotations_and_a_lesions_id_are_kept_by_every_route(site, library, tmp_path):
    rows, scan = table(tmp_path, FIRST, SECOND), tmp_path / "a.mha"
    expected = [("N-1", "benign", "P1"), ("N-2", "malignant", "P1")]
    library("add", scan, "--annotations", rows, "--mark", "n-2")
    assert [fields[:3] for fields in said(site)] == expected[1:]
    library("erase", site.list_lesions()[0].id)
    library("add", scan, "--annotations", rows)
    assert [fields[:3] for fields in said(site)] == expected
    library("erase", *(s.id for s in site.list_lesions()))
    files = [("annotations", ("t.csv", rows.read_bytes())), ("files", ("a.mha", scan.read_bytes()))]
    assert httpx.post(f"{site.url}/v1/lesions", files=files, timeout=60).status_code == 201
    assert [fields[:3] for fields in said(site)] == expected

    added = site.add_lesions(pair(2), [at(CENTER, id="own"), at(OTHER_CENTER)], label="both")
    assert [(s.lesion_id, s.label) for s in added] == [("own", "both"), (None, "both")]
    fields = {"id": "sent", "center_lps_mm": "11.3,-23.7,41.9"}
    reply = post(site.url, fields, {"a.mha": scan.read_bytes()}, "/v1/lesions")
    assert [(s["lesion_id"], s["label"]) for s in reply.json()["lesions"]] == [("sent", "benign")]
    for labellings in "{", "[{}, {}]", '[{"colour": 1}]', "[" * 5000:
        reply = post(
            site.url,
            fields | {"labellings": labellings},
            {"a.mha": scan.read_bytes()},
            "/v1/lesions",
        )
        assert_problem(reply, 422, "invalid_request")


def test_a_mark_that_gives_no_lesion_is_named(site, tmp_path, caplog):
    markups = [
        {
            "type": kind,
            "name": kind,
            "coordinateSystem": "LPS",
            "controlPoints": [{"position": list(CENTER)}] * count,
        }
        for kind, count in (("Fiducial", 1), ("Angle", 3))
    ]
    (path := tmp_path / "points.mrk.json").write_text(json.dumps({"markups": markups}))
    assert len(site.add_lesions(tmp_path / "a.mha", annotations=path)) == 1
    assert "The mark 'Angle' is not added." in caplog.text
    scan = (tmp_path / "a.mha").read_bytes()
    files = [("annotations", (path.name, path.read_bytes())), ("files", ("a.mha", scan))]
    reply = httpx.post(f"{site.url}/v1/lesions", files=files, timeout=60).json()
    assert (reply["count"], [mark["name"] for mark in reply["passed_over"]]) == (1, ["Angle"])


def test_labels_are_trimmed_and_the_example_in_the_docs_changes_nothing(site):
    (lesion,) = site.add_lesions(pair(1), at(CENTER), label=" benign\t", patient_key=" P1 ")
    assert (lesion.label, lesion.patient_key) == ("benign", "P1")
    assert (
        site.add_lesions(pair(1), at(CENTER), label="  ")
        == site.list_lesions(" benign")
        == [lesion]
    )
    found = site.diagnose(pair(2), at(CENTER), similar_source="site", patient_key="P1 ")
    assert found.lesions[0].similar == []
    schemas = httpx.get(f"{site.url}/openapi.json").json()["components"]["schemas"]
    (example,) = schemas["Labelling"]["examples"]
    (pacs_example,) = schemas["PacsRequest"]["examples"]
    assert PacsRequest(**pacs_example).store_report is False
    httpx.patch(f"{site.url}/v1/lesions/{lesion.id}", json=example).raise_for_status()
    assert site.get_lesion(lesion.id) == lesion
    assert site.relabel_lesion(lesion.id, label=" ", own_id="N-1").label is None
    assert site.get_lesion(lesion.id).lesion_id == "N-1"


def test_listing_counts_orders_and_searches(storage, tmp_path):
    labellings = [("Ödem", "P1", "a-1"), ("100%", "P1", "a-2"), ("ödematous", "P2", "b_1")]
    with running_gateway(tmp_path, **storage) as gateway, Client(gateway.url) as client:
        for seed, (label, patient_key, lesion_id) in enumerate(labellings):
            labelling = Labelling(label=label, patient_key=patient_key, lesion_id=lesion_id)
            (last,) = client.add_regions([cut(pair(seed))], labelling)

        def own_ids(**wanted):
            return [s.lesion_id for s in client.list_lesions(**wanted)]

        assert own_ids(newest_first=True) == ["b_1", "a-2", "a-1"]
        assert own_ids(patient_key="P1") == own_ids(search="A-") == ["a-1", "a-2"]
        assert own_ids(lesion_id="a-2") == own_ids(search="%") == ["a-2"]
        assert own_ids(search="_") == own_ids(search="p2") == own_ids(search=last.id) == ["b_1"]
        assert own_ids(search="DEM") == ["a-1", "b_1"]
        if "database_url" not in storage:  # PostgreSQL's letter case follows its locale
            assert own_ids(search="öDEM") == ["a-1", "b_1"]
        address = f"{gateway.url}/v1/lesions?order=newest&limit=1&patient_key=P1&label="
        first = httpx.get(address).json()
        second = httpx.get(f"{address}&after={first['next']}").json()
        assert [(page["lesions"][0]["lesion_id"], page["count"]) for page in (first, second)] == [
            ("a-2", 2),
            ("a-1", 2),
        ]
        assert second["next"] is None
        for query in "order=sideways", "limit=0", "search=%00":
            assert_problem(httpx.get(f"{gateway.url}/v1/lesions?{query}"), 422, "invalid_request")


def test_an_export_replaces_only_its_own_files(site, library, tmp_path):
    library("import", table(tmp_path, FIRST, SECOND))
    (out := tmp_path / "out").mkdir()
    (out / "notes.txt").write_text("mine")
    library("export", out)
    site.erase_lesion(site.list_lesions()[0].id)
    assert "Wrote 1 lesion to" in library("export", out)
    assert [path.stem for path in (out / "cubes").iterdir()] == [site.list_lesions()[0].id]
    (out / "lesions.csv").write_text("edited")
    assert "--overwrite" in library("export", out, status=1)
    assert (out / "lesions.csv").read_text() == "edited"
    library("export", out, "--overwrite")
    assert (out / "notes.txt").read_text() == "mine"
    (out / "cubes/patient-7.mha").write_text("my scan")
    assert "patient-7.mha is not from" in library("export", out, "--overwrite", status=1)
    assert (out / "cubes/patient-7.mha").read_text() == "my scan"


def test_an_export_to_a_full_disk_leaves_nothing_and_can_be_run_again(site, library, tmp_path):
    library("import", table(tmp_path, FIRST, SECOND))
    library("export", tmp_path / "whole")
    whole = {path.name: path.read_bytes() for path in (tmp_path / "whole").rglob("*.*")}
    needed_kb = sum(-(-len(content) // 4096) * 4 for content in whole.values())
    with small_disk(tmp_path / "disk", needed_kb + 16) as disk:
        for lacking_kb in 4, 8, 40, 100:  # the table, the last bytes of a cube, and whole cubes
            (disk / "filler").write_bytes(bytes((16 + lacking_kb) << 10))
            assert "is full" in library("export", disk / "out", status=1)
            assert list((disk / "out").iterdir()) == []
        (disk / "filler").unlink()
        library("export", disk / "out")
        assert {path.name: path.read_bytes() for path in (disk / "out").rglob("*.*")} == whole
