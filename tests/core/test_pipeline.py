import pytest
import SimpleITK as sitk

from mvcnet import pipeline
from mvcnet.errors import Code, refusal
from mvcnet.pipeline import LesionInScan, cut_many
from mvcnet.schema import Lesion
from tests.support import phantoms


def test_many_lesions_are_cut_with_one_reading_of_each_scan_and_past_failures(
    tmp_path, monkeypatch
):
    scan, missing = tmp_path / "a.mha", tmp_path / "missing"
    sitk.WriteImage(phantoms.volume(), scan)
    opened, open_scan = [], pipeline.open_scan
    monkeypatch.setattr(
        pipeline, "open_scan", lambda path, uid: opened.append(path) or open_scan(path, uid)
    )
    lesions = [
        LesionInScan(scan, None, Lesion(center_lps_mm=(0, 0, 9999), diameter_mm=5)),
        LesionInScan(missing, None, phantoms.LESION),
        refusal(Code.INVALID_TABLE, "A typo."),
        LesionInScan(scan, None, phantoms.LESION),
    ]
    cuts = {index: cut for some in cut_many(lesions, lambda _: 20) for index, cut in some.items()}
    assert opened == [scan, missing]
    assert [cuts[n].code for n in range(3)] == ["center_outside_scan", "no_scan", "invalid_table"]
    assert cuts[3].placement.center_lps_mm == pytest.approx(phantoms.CENTER)
    assert cuts[3].region.covers(20)
