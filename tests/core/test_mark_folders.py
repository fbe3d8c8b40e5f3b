"""Synthetic marks in folders and archives, among the other files that programs leave there."""

import gzip
import shutil

import numpy as np
import pytest

from mvcnet.marks.labellings import table_labellings
from mvcnet.scan import Policy
from mvcnet.scan.files import in_memory
from tests.support.checks import refused
from tests.support.mark_files import SOURCES, ball, centroid, marked, mask_file, seg
from tests.support.phantoms import CENTER, save
from tests.support.rewriting import zipped

NODULE = ball((-14, 0, 0), 18)
CLUTTER = {
    "statistics.json": b'{"lung_nodules": {"volume": 3054}}',
    "preview_total.png": b"\x89PNG\r\n",
    ".DS_Store": b"\0\0\0\1Bud1",
    "._lung_nodules.nii.gz": b"\0\5\x16\7",
}


def packed(folder, form):
    return folder if form == "folder" else shutil.make_archive(folder, form, folder)


@pytest.mark.parametrize("form", ["folder", "zip", "gztar"])
def test_a_segmentation_tools_output(tmp_path, form):
    (folder := tmp_path / "out").mkdir()
    mask_file(folder / "lung_nodules.nii.gz", NODULE.astype(np.uint8))
    for name, data in CLUTTER.items():
        (folder / name).write_bytes(data)
    found = marked(packed(folder, form))
    assert [lesion.id for lesion in found.lesions] == ["lung_nodules"]
    assert found.lesions[0].center_lps_mm == pytest.approx(centroid(NODULE), abs=0.001)
    assert not found.passed_over


@pytest.mark.parametrize("form", ["folder", "zip"])
def test_one_export_is_both_the_scan_and_its_marks(tmp_path, client, form):
    save(SOURCES, tmp_path / "export")
    seg({"N": NODULE}).save_as(tmp_path / "seg.dcm")
    (tmp_path / "export/seg.dcm.gz").write_bytes(gzip.compress((tmp_path / "seg.dcm").read_bytes()))
    export = packed(tmp_path / "export", form)
    for upload in (False, True):
        (lesion,) = client.diagnose(export, annotations=export, upload=upload).lesions
        assert lesion.center_lps_mm == pytest.approx(centroid(NODULE), abs=0.001)


def test_a_damaged_mark_beside_a_good_one_is_not_taken_for_clutter(tmp_path):
    seg({"N": NODULE}).save_as(tmp_path / "a.dcm")
    (tmp_path / "b.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:300])
    with refused("invalid_mark", "b.dcm"):
        marked(tmp_path)


def test_a_zipped_table_keeps_its_labels():
    archive = in_memory("t.zip", zipped({"t.csv": b"x_mm,y_mm,z_mm,label\n1,2,3,benign\n"}))
    assert [one.label for one in table_labellings([archive], Policy(), ())] == ["benign"]


@pytest.mark.parametrize(
    ("axes", "signs", "delimiter"), [("l,p,s", 1, ","), ("r,a,s", (-1, -1, 1), "\t")]
)
def test_slicers_table_of_control_points(axes, signs, delimiter):
    position = ",".join(map(str, CENTER * signs))
    text = f"label,{axes},defined,selected\nF-1,{position},1,1\nF-2,0,0,0,0,1\n"
    (lesion,) = marked(in_memory("F.csv", text.replace(",", delimiter).encode())).lesions
    assert (lesion.id, lesion.center_lps_mm) == ("F-1", pytest.approx(CENTER))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (SOURCES, "is CT"),
        (in_memory("a.xml", b'<?xml version="1.0"?>\n<LidcReadMessage/>'), "XML"),
        (in_memory("a.json", b'[{"x": 1}]'), "not 3D Slicer's"),
        (in_memory("a.csv", b"\n"), "empty"),
        (in_memory("unnamed", b"masks/a.nii.gz"), "put @"),
    ],
)
def test_what_holds_no_marks_is_refused_as_what_it_is(source, cause):
    with refused("invalid_mark", cause):
        marked(source)
