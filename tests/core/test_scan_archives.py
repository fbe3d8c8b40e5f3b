"""Scans in tar, gzip, nested archives and linked folders."""

import gzip
import io
import random
import subprocess
import tarfile
import zipfile

import numpy as np
import pytest

from mvcnet.scan import Limits, Policy, open_scan
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion
from tests.support.checks import assert_same_numbers, refused
from tests.support.phantoms import CENTER, LESION, SPEC, ramp, save, series, view_points, views_of
from tests.support.rewriting import multi_frame, to_bytes, zipped
from tests.support.services import program

IMAGES = series()
SLICES = {f"ct/{number}": to_bytes(image) for number, image in enumerate(IMAGES)}
HALVES = dict(list(SLICES.items())[::2]), dict(list(SLICES.items())[1::2])
EXPECTED = ramp(view_points(CENTER, SPEC))


def tarred(files):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def gzipped(files, ending=".dcm.gz"):
    return {name + ending: gzip.compress(data) for name, data in files.items()}


PACKINGS = {
    "tar": {"a.tar": tarred(SLICES | {"ct/._3": b"clutter", "ü" * 200: b"notes"})},
    "tar.gz": {"A.TAR.GZ": gzip.compress(tarred(SLICES))},
    "tgz with no ending": {"download": gzip.compress(tarred(SLICES))},
    "two tars": {"a.tgz": gzip.compress(tarred(HALVES[0])), "b.tar": tarred(HALVES[1])},
    "dcm.gz": gzipped(SLICES) | {"notes.txt.gz": gzip.compress(b"notes"), "bad.gz": b"\x1f\x8bx"},
    "gz of bare names": gzipped(SLICES, ".gz"),
    "multi-frame gz": {"a.dcm.gz": gzip.compress(to_bytes(multi_frame(IMAGES)))},
    "zip of dcm.gz": {"a.zip": zipped(gzipped(SLICES), zipfile.ZIP_DEFLATED)},
    "zip of zips": {"a.zip": zipped({f"{n}/ct.zip": zipped(h) for n, h in enumerate(HALVES)}, zipfile.ZIP_DEFLATED)},
    "tar of zip of tgz": {"a.tar": tarred({"b.zip": zipped({"c.tgz": gzip.compress(tarred(SLICES))})})},
}  # fmt: skip


def written(files, folder):
    for name, data in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packing_reads_the_same_from_disk_as_an_upload_and_held(packing, tmp_path, client):
    folder = written(PACKINGS[packing], tmp_path)
    np.testing.assert_allclose(views_of(folder), EXPECTED, atol=0.1)
    (expected,) = client.diagnose(IMAGES, LESION).lesions
    held = client.hold_scan(folder)
    assert_same_numbers(client.diagnose(held, LESION).lesions[0], expected)
    client.release_scan(held)
    uploaded = client.diagnose(folder, LESION, upload=True, include=["report"])
    assert_same_numbers(uploaded.lesions[0], expected)
    assert uploaded.reports


@pytest.mark.parametrize("form", ["gnu", "pax", "v7"])
def test_what_gnu_tar_writes(form, tmp_path):
    (save(IMAGES, tmp_path / "ct") / "link").symlink_to("0001.dcm")
    command = [program("tar"), f"--format={form}", "-czf", "a.tar.gz", "ct"]
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_allclose(views_of(tmp_path / "a.tar.gz"), EXPECTED, atol=0.1)


def test_linked_folders_are_followed_but_not_upwards_or_in_circles(tmp_path):
    save(series(), tmp_path / "another patient")
    (case := tmp_path / "case").mkdir()
    (case / "ct").symlink_to(save(IMAGES, tmp_path / "store"))
    for name, target in {"up": "..", "again": ".", "knot": "knot", "lost": "nowhere"}.items():
        (case / name).symlink_to(target)
    np.testing.assert_allclose(views_of(case), EXPECTED, atol=0.1)


def assert_refused(files, code, *words, scratch=None, **limits):
    source = [in_memory(name, data) for name, data in files.items()]
    with (
        refused(code, *words),
        open_scan(source, None, Policy(Limits(**limits), scratch_dir=scratch)) as scan,
    ):
        scan.cut([Lesion(center_lps_mm=tuple(CENTER), diameter_mm=10)], lambda _: 20)


@pytest.mark.parametrize("packing", PACKINGS)
def test_every_packing_keeps_to_the_limits_and_leaves_no_copy(packing, tmp_path):
    assert_refused(PACKINGS[packing], "too_many_files", scratch=tmp_path, max_files=24)
    assert_refused(
        PACKINGS[packing], "unpacked_too_large", scratch=tmp_path, max_unpacked_bytes=100_000
    )
    assert not list(tmp_path.iterdir())


def test_archives_of_empty_entries_or_of_each_other_are_bounded():
    empty = {str(number): b"" for number in range(70_000)}  # so many that it is a Zip64
    assert_refused({"a.zip": zipped(empty)}, "too_many_files", max_files=10_000)
    few = dict(list(empty.items())[:500])
    assert_refused({"a.tar": tarred(few)}, "too_many_files", max_files=100)
    data = zipped(SLICES)
    for _ in range(4):
        data = zipped({"a.zip": data})
    assert_refused({"a.zip": data}, "unsupported_encoding", "other archives")


def test_damaged_archives():
    whole = tarred(SLICES)
    at = whole.index(b"ct/20")
    for data in (whole[: at + 900], whole[:at], whole[:at] + b"x" + whole[at + 1 :]):
        assert_refused({"a.tar": data}, "damaged_file", "a.tar")
    assert_refused({"a.tgz": gzip.compress(whole)[:-300]}, "damaged_file", "a.tgz")
    files = gzipped(SLICES)
    data = files["ct/12.dcm.gz"]
    for bad in (data[:-200], data[:-8] + random.Random(0).randbytes(4) + data[-4:]):
        assert_refused(files | {"ct/12.dcm.gz": bad}, "damaged_file", "12.dcm.gz")


def info_zip(folder, *options):
    """What Info-ZIP writes for the slices, with no entries for folders."""
    save(IMAGES, folder / "ct")
    subprocess.run([program("zip"), "-qrD", *options, "a.zip", "ct"], cwd=folder, check=True)
    return folder / "a.zip"


@pytest.mark.parametrize("options", [["-0"], ["-9"], ["-fd"], ["-fz"], ["-0", "-fz"]], ids=" ".join)
@pytest.mark.parametrize("prefix", [b"", b"#!/bin/sh\n" * 99], ids=["plain", "self-extracting"])
def test_what_info_zip_writes(options, prefix, tmp_path):
    """-fd puts the sizes after each member, as a streamed zip has them, and -fz is Zip64."""
    path = info_zip(tmp_path, *options)
    path.write_bytes(prefix + path.read_bytes())
    np.testing.assert_allclose(views_of(path), EXPECTED, atol=0.1)


@pytest.mark.parametrize("options", [[], ["-fz"]], ids=["plain", "Zip64"])
def test_a_flipped_bit_in_a_zips_directory_does_not_shorten_the_series(options, tmp_path):
    data = bytearray(info_zip(tmp_path, "-0", *options).read_bytes())
    last_but_one = data.rindex(b"PK\x01\x02", 0, data.rindex(b"PK\x01\x02"))
    data[last_but_one + 33] ^= 1  # the length of its comment grows by 256, over the last entry
    lists_only = f"{len(IMAGES) - 1} of its {len(IMAGES)} entries"
    assert_refused({"a.zip": bytes(data)}, "damaged_file", "a.zip", lists_only)


def test_a_split_zip_is_refused_as_such_and_not_as_damaged(tmp_path):
    info_zip(tmp_path, "-0", "-s", "64k")
    parts = {path.name: path.read_bytes() for path in tmp_path.glob("a.z*")}
    assert len(parts) > 1
    assert_refused(parts, "unsupported_encoding", "split zip")


def test_a_member_whose_size_was_lost_is_not_taken_for_an_empty_file():
    data = bytearray(zipped(SLICES | {"empty": b""}))
    np.testing.assert_allclose(views_of(in_memory("a.zip", bytes(data))), EXPECTED, atol=0.1)
    size_at = data.index(b"PK\x01\x02") + 24  # in the directory's first entry
    data[size_at : size_at + 4] = bytes(4)
    with refused("damaged_file", "no size"):
        views_of(in_memory("a.zip", bytes(data)))
