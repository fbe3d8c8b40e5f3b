"""A report's drawn mark and a segment that track one finding, as mvcnet's own do."""

import numpy as np
import pytest

from mvcnet.marks import read_marks
from tests.support.checks import NODULES, SOLID
from tests.support.reports import reports_of


@pytest.fixture(scope="module")
def diagnosis(lidc, local):
    long_named = NODULES[3].model_copy(update={"id": "longer than a segment's label " * 4 + "is"})
    return local.diagnose(lidc / "ct", [SOLID, long_named], include=["report"])


def test_our_own_report_and_segmentation_give_each_lesion_once(lidc, local, diagnosis):
    again = local.diagnose(lidc / "ct", annotations=reports_of(diagnosis))
    assert not again.passed_over
    for lesion, first in zip(again.lesions, diagnosis.lesions, strict=True):
        assert (lesion.id, lesion.diameter_mm) == (first.id, first.diameter_mm)
        assert lesion.mark_volume_mm3 == pytest.approx(first.measured.volume_mm3, abs=0.01)
        np.testing.assert_allclose(lesion.center_lps_mm, first.measured.center_lps_mm, atol=0.6)


def test_the_parts_of_one_finding_keep_their_own_segments(diagnosis):
    report, *_, seg = reports_of(diagnosis)
    for dataset in (report, seg):
        for element in dataset.iterall():
            if element.keyword in ("UID", "TrackingUID"):
                element.value = "1.2.3"
    seg.SegmentSequence[0].TrackingID = "a third part"
    marks = read_marks([report, seg]).marks
    assert [mark.is_filled for mark in marks] == [False, True, True]


@pytest.mark.parametrize("change", ["finding", "series", "emptied"])
def test_another_segment_does_not_take_the_place_of_a_drawn_mark(diagnosis, change):
    report, *_, seg = reports_of(diagnosis)
    if change == "finding":
        for segment in seg.SegmentSequence:
            segment.TrackingUID = "1.2.3"
    elif change == "series":
        seg.ReferencedSeriesSequence[0].SeriesInstanceUID = "1.2.3"
    else:
        seg.PixelData = bytes(len(seg.PixelData))
    marks = read_marks([report, seg]).marks
    assert [bool(mark.shapes) for mark in marks] == [True, True, False, False]
