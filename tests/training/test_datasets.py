"""LIDC is checked on its real files. The other sets' tables are written here, over phantoms."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from mvcnet.pipeline import cut_lesions
from mvcnet.tables import lesion_of, read_lesion_table, stored_side_mm
from mvcnet_training.data.datasets import listed
from mvcnet_training.data.examples import load_examples
from tests.support import phantoms
from tests.support.checks import NODULES
from tests.support.phantoms import CENTER, SPEC, ramp, view_points, views_of

POINT = ",".join(map(str, CENTER))


def test_lidc_as_tcia_ships_it(cli, lidc, tmp_path):
    assert "Wrote 3 lesions" in cli("dataset", "lidc", lidc, "-o", tmp_path)
    rows = read_lesion_table(tmp_path / "lesions.csv")
    others = read_lesion_table(lidc / "cubes.csv")
    for number, other in zip((2, 3, 4), others, strict=True):
        expected = NODULES[number]
        (row,) = [
            r
            for r in rows
            if np.linalg.norm(np.subtract(lesion_of(r).center_lps_mm, expected.center_lps_mm)) < 1
        ]
        assert row.number("diameter_mm") == pytest.approx(expected.diameter_mm, rel=0.02)
        assert sorted(row.text("malignancy_ratings")) == sorted(other.text("malignancy_ratings"))
        assert all(
            row.cells.get(column) == other.cells.get(column)
            for column in ("label", "patient_id", "texture")
        )
        np.testing.assert_allclose(
            views_of(tmp_path / row.text("scan"), lesion_of(row)),
            views_of(lidc / "ct", lesion_of(row)),
            atol=0.5,
        )


def test_lidcs_masks_have_the_volumes_that_others_derived_from_the_same_outlines(
    cli, lidc, tmp_path
):
    cli("dataset", "lidc", lidc, "-o", tmp_path)
    examples = load_examples(tmp_path / "lesions.csv", lambda _: 60, with_masks=True)
    for number in (2, 3, 4):
        volumes = []
        for path in (lidc / "seg").iterdir():
            seg = pydicom.dcmread(path)
            if seg.SegmentSequence[0].SegmentLabel.startswith(f"Nodule {number} "):
                volumes.append(seg.pixel_array.sum())
        center = NODULES[number].center_lps_mm
        (found,) = [e for e in examples if np.linalg.norm(e.region.center_lps_mm - center) < 1]
        assert len(volumes) == 4 and found.mask.sum() == pytest.approx(np.mean(volumes), rel=0.03)


@pytest.mark.parametrize(
    ("kind", "scan", "text", "expected"),
    [
        (
            "luna16",
            "subset3/1.2.3.mhd",
            f"seriesuid,coordX,coordY,coordZ,diameter_mm\n1.2.3,{POINT},6.5\n4.5,0,0,0,3",
            ("1.2.3", 6.5, None),
        ),
        (
            "lndb",
            "LNDb-0007.mhd",
            f'LNDbID,RadID,RadFindingID,FindingID,x,y,z,AgrLevel,Nodule,Volume,Text\n7,"1,2","1,1",1,{POINT},2,1,523.6,5\n7,1,2,2,0,0,0,1,0,4.1,0',
            ("LNDb-0007", 10, None),
        ),
        (
            "lndb",
            "LNDb-0007.mhd",
            f"LNDbID,RadID,RadFinding,FindingID,Nodule,x,y,z,DiamEq_Rad,Malignancy\n7,1,1,1,1,{POINT},8.25,4\n7,,,2,1,,,,5,0",
            ("LNDb-0007", 8.25, "malignant"),
        ),
        (
            "tianchi",
            "318818.mhd",
            f"seriesuid,coordX,coordY,coordZ,diameterX,diameterY,diameterZ,label\n318818,{POINT},4,12.5,7,32",
            ("318818", 12.5, "lymph_node_calcification"),
        ),
    ],
)
def test_the_sets_that_come_as_tables(cli, tmp_path, kind, scan, text, expected):
    (tmp_path / scan).parent.mkdir(exist_ok=True)
    sitk.WriteImage(sitk.DICOMOrient(phantoms.volume(), "RAS"), tmp_path / scan)
    (tmp_path / "annotations.csv").write_text(text)
    printed = cli("dataset", kind, tmp_path / "annotations.csv", "-o", tmp_path / "out")
    (row,) = read_lesion_table(tmp_path / "out/lesions.csv")
    assert (row.text("patient_id"), row.number("diameter_mm"), row.cells.get("label")) == expected
    np.testing.assert_allclose(
        views_of(tmp_path / "out" / row.text("scan"), lesion_of(row)),
        ramp(view_points(CENTER, SPEC)),
        atol=0.6,
    )
    assert ("1 more could not be cut" in printed) == (kind == "luna16")


@pytest.mark.parametrize(("name", "rated"), [("trainNodules_gt.csv", 0), ("allNods.csv", 765)])
def test_lndbs_own_tables(real_data, tmp_path, name, rated):
    entries = list(listed.lndb(real_data / "formats/lndb" / name, tmp_path))
    assert len(entries) == 768
    assert sum("malignancy_mean" in entry.columns for entry in entries) == rated
    assert entries[0].patient == "LNDb-0001"
    assert entries[0].lesion.center_lps_mm == pytest.approx((-44.2035, -119.0732, -37.5), abs=1e-3)
    assert entries[0].lesion.diameter_mm == 7.52


def test_a_users_table_with_a_mask_keeps_its_own_columns_as_written(cli, tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "ct.nrrd")
    inside = phantoms.volume(lambda points: np.linalg.norm(points - CENTER, axis=-1) < 4.95)
    sitk.WriteImage(inside, tmp_path / "mask.nrrd")
    (tmp_path / "t.csv").write_text(
        'Patient,Image,Mask,Readers,Shift (HU)\np,ct.nrrd,mask.nrrd,"1,2",-3.50\n'
    )
    cli("dataset", "table", tmp_path / "t.csv", "-o", tmp_path / "out")
    (row,) = read_lesion_table(tmp_path / "out/lesions.csv")
    assert lesion_of(row).center_lps_mm == pytest.approx(CENTER)
    cells = {row.header_of(name): cell for name, cell in row.cells.items()}
    assert (cells["Readers"], cells["Shift (HU)"]) == ("1,2", "-3.50")
    assert (tmp_path / "out" / row.text("mask")).samefile(tmp_path / "mask.nrrd")


def test_a_table_with_no_diameter_is_cut_with_room_for_the_outliner(tmp_path):
    sitk.WriteImage(phantoms.volume(size=60, spacing=2), tmp_path / "1.2.3.mha")
    text = f"PatientID,SeriesInstanceUID,CoordX,CoordY,CoordZ,label\n7,1.2.3,{POINT},1\n"
    (tmp_path / "t.csv").write_text(text)
    (entry,) = listed.own_table(tmp_path / "t.csv", tmp_path)
    assert (entry.patient, entry.lesion.diameter_mm) == ("7", None)
    (region,) = cut_lesions(entry.scan, [entry.lesion], stored_side_mm).regions
    assert region.covers(96)
