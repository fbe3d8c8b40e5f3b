"""LIDC is checked on its real files. The other sets' tables are written here, over phantoms."""

import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet.tables import lesion_of, read_lesion_table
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
