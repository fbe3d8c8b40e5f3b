"""`mvcnet batch`: its journal, its neighbours and its memory."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tracemalloc

import pytest
import SimpleITK as sitk

from mvcnet.batch import diagnose_rows
from mvcnet.cli import main
from mvcnet.pipeline import cut_rows
from mvcnet.scan.volume import VolumeFile
from mvcnet.schema import Options
from mvcnet.tables import read_lesion_table
from mvcnet_client import Client, Lesion
from mvcnet_client.commands import batch
from mvcnet_server.demo.process import running_gateway
from tests.support import phantoms
from tests.support.checks import NODULES, assert_same_numbers, refused
from tests.support.services import wait_until
from tests.support.tables import rows_of

HEADER = "scan,x_mm,y_mm,z_mm,diameter_mm\n"


@pytest.fixture
def passes(monkeypatch):
    """An entry for each pass over a volume file."""
    made, read = [], VolumeFile.read
    monkeypatch.setattr(VolumeFile, "read", lambda *given: made.append(1) or read(*given))
    return made


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_it_resumes_and_says_how_many_rows_it_reused(chest, tmp_path, capsys, stop):
    diameters = [20 + number / 100 for number in range(40)]
    for number in range(40):
        (tmp_path / f"{number}.zip").symlink_to(chest)
    rows = "".join(f"{n}.zip,-78,18,22,{diameter}\n" for n, diameter in enumerate(diameters))
    (tmp_path / "lesions.csv").write_text(HEADER + rows)
    output, journal = tmp_path / "out.csv", tmp_path / "out.csv.journal"
    command = ["batch", str(tmp_path / "lesions.csv"), "-o", str(output)]
    with subprocess.Popen(
        [sys.executable, "-m", "mvcnet", *command], stderr=subprocess.PIPE
    ) as process:
        wait_until(lambda: journal.exists() and journal.read_text().count("\n") > 2)
        process.send_signal(stop)
        said = process.stderr.read().decode()
    assert not output.exists()
    done = journal.read_text().count("}]")
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert f"results for {done} of 40 rows. Run the same command again" in said
    with journal.open("a") as file:
        file.write('\n["cut sho')
    assert main(command) == 0
    assert f"Reused {done} of 40 rows" in capsys.readouterr().err
    assert [float(row["diameter_mm"]) for row in rows_of(output)] == diameters
    assert not journal.exists()


@pytest.mark.parametrize("change", ["nothing", "row", "data file", "mask", "folder", "model"])
def test_a_row_is_reused_only_for_the_same_row_scan_and_model(
    change, request, tmp_path, monkeypatch, capsys
):
    folder, output = tmp_path / "first", tmp_path / "out.parquet"
    folder.mkdir()
    for name in "ab":
        sitk.WriteImage(phantoms.volume(phantoms.blob("solid", 10)), folder / f"{name}.mhd")
    (folder / "m.nii").write_text("A row that has a centre does not need it.")
    rows = "scan,x_mm,y_mm,z_mm,diameter_mm,mask\na.mhd,11,-24,42,10,m.nii\nb.mhd,11,-24,42,10,\n"
    (folder / "t.csv").write_text(rows)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(batch, "_write", interrupt)
        assert main(["batch", str(folder / "t.csv"), "-o", str(output)]) == 130
    capsys.readouterr()
    if change == "row":
        (folder / "t.csv").write_text(rows.replace("a.mhd,11", "a.mhd,12"))
    elif change == "data file":  # of the same size and date, as `cp -p` can leave it
        before = (folder / "a.raw").stat()
        sitk.WriteImage(phantoms.volume(phantoms.blob("calcified", 10)), tmp_path / "a.mhd")
        shutil.copyfile(tmp_path / "a.raw", folder / "a.raw")
        os.utime(folder / "a.raw", ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "mask":
        (folder / "m.nii").write_text("Another.")
    elif change == "folder":
        folder = shutil.copytree(folder, tmp_path / "second")
    elif change == "model":
        stored = request.config.rootpath / "tests/stored/model-repository-1"
        os.environ["MVCNET_MODEL_REPOSITORY"] = str(stored)
    assert main(["batch", str(folder / "t.csv"), "-o", str(output)]) == 0
    reused = {"nothing": "2 of 2 rows", "folder": "", "model": ""}.get(change, "1 of 2 rows")
    assert capsys.readouterr().err.partition("Reused")[2].partition("from")[0].strip() == reused


def test_an_imported_row_is_not_its_own_neighbour(cli, chest_volume, tmp_path):
    table, output = tmp_path / "lesions.csv", tmp_path / "out.csv"
    table.write_text(f"lesion_id,series_uid,{HEADER}mine,1.2.3,{chest_volume},-78,18,22,22\n")
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        cli("library", "import", table, "--server", gateway.url)
        (stored,) = client.list_lesions()
        cli("batch", table, "-o", output, "--server", gateway.url, "--similar", 100)
    neighbours = rows_of(output)[0]["similar_ids"].split()
    assert len(neighbours) == 100 and stored.id not in neighbours


def test_a_neighbour_is_shown_under_the_sites_own_id(cli, chest, chest_volume, tmp_path):
    elsewhere = sitk.ReadImage(chest_volume)
    elsewhere.SetOrigin([value + 500 for value in elsewhere.GetOrigin()])
    (tmp_path / "t.csv").write_text(f"{HEADER}{chest},-78,18,22,22\n")
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        lesion = Lesion(center_lps_mm=(422, 518, 522))
        (stored,) = client.add_lesions(elsewhere, lesion, lesion_id="case 7")
        flags = ["--server", gateway.url, "--similar", 2]
        printed = cli("diagnose", chest, "--center-lps-mm", "-78,18,22", *flags)
        cli("batch", tmp_path / "t.csv", "-o", tmp_path / "o.csv", *flags)
    assert re.search(f"^case 7 .* {stored.id}$", printed, re.MULTILINE)
    (row,) = rows_of(tmp_path / "o.csv")
    first, second = row["similar_ids"].split()
    assert (first, row["similar_lesion_ids"]) == (stored.id, f'"case 7" {second}')


def test_the_rows_of_one_scan_are_cut_in_bounded_memory_and_few_passes(
    chest_volume, tmp_path, passes
):
    rows = "".join(f"{chest_volume},-78,18,{n % 100 - 50},22\n" for n in range(600))
    (tmp_path / "t.csv").write_text(f"{HEADER}{rows}{chest_volume},0,0,999,9\n")
    tracemalloc.start()
    try:
        groups = cut_rows(read_lesion_table(tmp_path / "t.csv"), tmp_path, lambda _: 96)
        indexes = [index for cuts in groups for index in cuts]
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert sorted(indexes) == list(range(601))
    assert peak_bytes < 450e6  # all the cubes together take 900 MB
    assert len(passes) <= 8


def test_a_damaged_volume_is_read_once_for_all_its_rows(cli, chest_volume, tmp_path, passes):
    (tmp_path / "cut.nii.gz").write_bytes(chest_volume.read_bytes()[:-5000])
    (tmp_path / "t.csv").write_text(HEADER + "cut.nii.gz,-78,18,22,22\n" * 9)
    assert "9 rows failed" in cli("batch", tmp_path / "t.csv", "-o", tmp_path / "o.csv", status=1)
    assert len(passes) == 1


def test_it_keeps_within_a_gateways_limits(cli, chest, tmp_path):
    (tmp_path / "t.csv").write_text(HEADER + f"{chest},88,30,-30,7\n" * 5)
    with running_gateway(tmp_path, max_region_voxels=150_000, max_lesions=4) as gateway:
        cli("batch", tmp_path / "t.csv", "-o", tmp_path / "o.csv", "--server", gateway.url)
    assert [row["error"] for row in rows_of(tmp_path / "o.csv")] == [""] * 5


def test_only_the_lesions_that_need_it_get_the_widest_cube_and_in_one_pass(
    client, lidc, tmp_path, passes
):
    scan = tmp_path / "ct.mha"
    sitk.WriteImage(
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(lidc / "ct")), scan
    )
    # Three points in the 31 mm nodule, whose cube for 20 mm is too small, and a small nodule.
    points = [(77, y, -188) for y in (79, 80, 81)] + [NODULES[3].center_lps_mm]
    rows = "".join(f"{scan},{x},{y},{z},20\n" for x, y, z in points)
    (tmp_path / "t.csv").write_text(HEADER + rows)
    manifest, examine, widest = client.model(), client.examiner.examine, []

    def watched(regions, options):
        widest.extend(
            r.center_lps_mm[0] for r in regions if r.covers(manifest.widest_side_mm(None))
        )
        return examine(regions, options)

    client.examiner.examine = watched
    rows = read_lesion_table(tmp_path / "t.csv")
    results = dict(diagnose_rows(client.examiner, manifest, rows, tmp_path, Options(similar=0)))
    assert (widest, len(passes)) == ([77] * 3, 2)
    lesions = [Lesion(center_lps_mm=point, diameter_mm=20) for point in points]
    for index, expected in enumerate(client.diagnose(scan, lesions).lesions):
        assert_same_numbers(results[index], expected)


def test_two_models_answers_are_never_given_as_ones(client, lidc, tmp_path):
    manifest, examine = client.model(), client.examiner.examine

    def changed_for_the_widest(regions, options):
        findings = examine(regions, options)
        if regions[0].covers(manifest.widest_side_mm(None)):
            findings.model.fingerprint = "another"
        return findings

    client.examiner.examine = changed_for_the_widest
    with refused("engine_unavailable", "changed its model"):
        client.diagnose(
            lidc / "ct", [NODULES[3], Lesion(center_lps_mm=(77, 80, -188), diameter_mm=20)]
        )
    (tmp_path / "t.csv").write_text(f"{HEADER}{lidc / 'ct'},77,80,-188,20\n")
    rows = read_lesion_table(tmp_path / "t.csv")
    with refused("engine_unavailable", "changed its model"):
        list(diagnose_rows(client.examiner, manifest, rows, tmp_path, Options(similar=0)))
