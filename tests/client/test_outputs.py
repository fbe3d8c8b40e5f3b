"""What the commands do to a user's files, on a full disk, and when they are stopped."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mvcnet.saving import claiming
from tests.support.disks import small_disk

POINT = ["--center-lps-mm", "-78,18,22", "--diameter-mm", "22"]


@pytest.fixture
def table(chest, tmp_path):
    path = tmp_path / "lesions.csv"
    path.write_text("scan,x_mm,y_mm,z_mm,diameter_mm\n" + f"{chest},-78,18,22,22\n" * 2)
    return path


def test_batch_replaces_its_own_results_until_the_user_edits_them(cli, gateway, table):
    output = table.with_name("results.csv")
    command = ["batch", table, "-o", output, "--server", gateway.url]
    cli(*command)
    cli(*command)
    edited = output.read_bytes() + b"my note\n"
    output.write_bytes(edited)
    assert "[output_exists]" in cli(*command, status=1)
    assert output.read_bytes() == edited
    cli(*command, "--overwrite")
    assert b"my note" not in output.read_bytes()
    assert sorted(os.listdir(table.parent)) == ["lesions.csv", "results.csv"]


def test_a_file_that_only_has_the_journals_name_is_kept(cli, gateway, table):
    diary = table.with_name("out.csv.journal")
    diary.write_text("Monday")
    flags = ["-o", table.with_name("out.csv"), "--server", gateway.url]
    assert "[output_exists]" in cli("batch", table, *flags, status=1)
    assert diary.read_text() == "Monday"


def test_a_second_batch_leaves_the_journal_of_a_running_one_alone(cli, gateway, table):
    journal = table.with_name("out.csv.journal")
    journal.touch()
    flags = ["-o", table.with_name("out.csv"), "--server", gateway.url]
    with claiming(journal):
        assert "Another run" in cli("batch", table, *flags, status=1)
    assert journal.read_bytes() == b""


def test_a_preview_never_replaces_the_scan(cli, gateway, chest_volume, tmp_path):
    scan = shutil.copy(chest_volume, tmp_path)
    flags = ["--preview", scan, "--overwrite", "--server", gateway.url]
    assert "an input" in cli("diagnose", scan, *POINT, *flags, status=1)
    assert (tmp_path / chest_volume.name).read_bytes() == chest_volume.read_bytes()


def test_diagnose_reruns_and_writes_nothing_if_one_file_is_the_users(
    cli, gateway, chest, chest_labels, tmp_path
):
    command = ["diagnose", chest, "--annotations", chest_labels, "--server", gateway.url]
    command += ["--preview", tmp_path / "views.png", "--report", tmp_path / "dicom"]
    (tmp_path / "views-2.png").write_text("mine")
    assert "views-2.png exists" in cli(*command, status=1)
    assert os.listdir(tmp_path) == ["views-2.png"]
    cli(*command, "--overwrite")
    cli(*command)
    assert (tmp_path / "views-2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(("flag", "name"), [("--preview", "views.png"), ("--report", ".")])
def test_a_full_disk_leaves_no_part_of_a_picture_or_report(
    cli, gateway, chest, tmp_path, flag, name
):
    with small_disk(tmp_path / "disk", 4) as disk:
        flags = [flag, disk / name, "--server", gateway.url]
        assert "is full" in cli("diagnose", chest, *POINT, *flags, status=1)
        assert os.listdir(disk) == []


@pytest.mark.parametrize(("name", "free_kilobytes"), [("a.csv", 0), ("a.csv", 4), ("a.parquet", 8)])
def test_batch_on_a_full_disk_says_so_and_finishes_once_there_is_room(
    cli, gateway, table, tmp_path, name, free_kilobytes
):
    with small_disk(tmp_path / "disk", 1024) as disk:
        (disk / "ballast").write_bytes(bytes(1024 * (1024 - free_kilobytes)))
        command = ["batch", table, "-o", disk / name, "--server", gateway.url]
        assert "is full" in cli(*command, status=1)
        assert sorted(os.listdir(disk)) == [f"{name}.journal", "ballast"]
        (disk / "ballast").unlink()
        cli(*command)
        assert os.listdir(disk) == [name]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP])
def test_a_stopped_command_leaves_no_voxels_behind(chest, tmp_path, ending):
    with zipfile.ZipFile(
        tmp_path / "outer.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=0
    ) as outer:
        outer.write(chest, "inner.zip")
    temporary = tmp_path / "tmp"
    temporary.mkdir()
    # A gateway that never answers keeps the command waiting with its scan unpacked.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        flags = [*POINT, "--server", f"127.0.0.1:{silent.getsockname()[1]}"]
        command = [sys.executable, "-m", "mvcnet", "diagnose", tmp_path / "outer.zip", *flags]
        environment = os.environ | {"TMPDIR": str(temporary)}
        with subprocess.Popen(command, env=environment) as process, silent.accept()[0]:
            held = [link.readlink() for link in Path(f"/proc/{process.pid}/fd").iterdir()]
            process.send_signal(ending)
            assert process.wait() == 128 + ending
    assert any(path.is_relative_to(temporary) for path in held)
    assert os.listdir(temporary) == []
