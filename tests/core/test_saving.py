"""Outputs appear whole or not at all, and replace only what their own command wrote."""

import os
from dataclasses import replace

import pytest

from mvcnet.errors import MvcnetError
from mvcnet.saving import Output
from tests.support.disks import small_disk


@pytest.fixture(params=["attributes", "no attributes"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    if request.param == "attributes":
        (tmp_path / "work").mkdir()
        yield tmp_path / "work"
    else:
        with small_disk(tmp_path / "work", 1024, "ramfs") as mounted:
            yield mounted


def fill(output, **files):
    with output.folder() as draft:
        for name, text in files.items():
            (draft / name).write_text(text)


def test_a_rerun_replaces_its_own_file_and_leaves_nothing_beside_it(folder):
    output = Output(folder / "results.csv", "batch")
    output.write_bytes(b"first")
    output.path.chmod(0o600)
    output.write_bytes(b"second")
    assert output.path.read_bytes() == b"second"
    assert output.path.stat().st_mode & 0o777 == 0o600
    assert os.listdir(folder) == ["results.csv"]


@pytest.mark.parametrize("origin", ["the user", "edited", "another command"])
def test_any_other_file_is_replaced_only_when_told(folder, origin):
    output = Output(folder / "results.csv", "batch")
    if origin == "edited":
        output.write_bytes(b"ours")
    if origin == "another command":
        replace(output, writer="library export").write_bytes(b"kept")
    else:
        output.path.write_bytes(b"kept")
    with pytest.raises(MvcnetError, match="--overwrite"):
        output.write_bytes(b"new")
    assert output.path.read_bytes() == b"kept"
    replace(output, overwrite=True).write_bytes(b"new")
    assert output.path.read_bytes() == b"new"


@pytest.mark.parametrize("name", ["in/scan.mha", "soft.png", "hard.png", "in"])
def test_an_input_is_never_replaced(tmp_path, name):
    scan = tmp_path / "in/scan.mha"
    scan.parent.mkdir()
    scan.write_bytes(b"voxels")
    (tmp_path / "soft.png").symlink_to(scan)
    (tmp_path / "hard.png").hardlink_to(scan)
    with pytest.raises(MvcnetError, match="an input"):
        Output(tmp_path / name, "diagnose", overwrite=True, inputs=[scan]).check()


def test_a_file_saved_during_the_run_is_kept(tmp_path):
    output = Output(tmp_path / "results.csv", "batch")
    with pytest.raises(MvcnetError, match="--overwrite"), output.file() as partial:
        partial.write_text("ours")
        output.path.write_text("theirs")
    assert output.path.read_text() == "theirs"


@pytest.mark.parametrize("name", ["model", "."])
def test_a_folder_is_replaced_whole_until_the_user_adds_to_it(folder, name):
    output = Output(folder / name, "export")
    fill(output, a="1", b="1")
    fill(output, a="2")
    assert os.listdir(output.path) == ["a"]
    (output.path / "notes").write_text("mine")
    with pytest.raises(MvcnetError, match="has changed"):
        fill(output, a="3")
    assert (output.path / "a").read_text() == "2"


@pytest.mark.parametrize("name", ["model", "."])
def test_a_full_disk_is_named_and_the_earlier_folder_stays(tmp_path, name):
    with small_disk(tmp_path / "disk", 64) as disk:
        output = Output(disk / name, "export", overwrite=True)
        fill(output, a="1")
        with pytest.raises(MvcnetError, match="is full"):
            fill(output, a="2", b="x" * 100_000)
        assert [path.read_text() for path in disk.rglob("*") if path.is_file()] == ["1"]


def test_a_second_run_leaves_the_work_of_the_first_alone(tmp_path):
    file, folder = Output(tmp_path / "a.csv", "batch"), Output(tmp_path / "cubes", "export")
    with file.file() as partial, folder.folder() as draft:
        partial.write_text("first")
        (draft / "one").write_text("first")
        with pytest.raises(MvcnetError, match="Another run"):
            file.write_bytes(b"second")
        with pytest.raises(MvcnetError, match="Another run"):
            fill(folder, two="second")
    assert sorted(os.listdir(tmp_path)) == ["a.csv", "cubes"]
    assert (file.path.read_text(), os.listdir(folder.path)) == ("first", ["one"])
