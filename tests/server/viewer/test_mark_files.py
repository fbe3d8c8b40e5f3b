"""Files of marks that are opened on a scan."""

import numpy as np
import pytest
import SimpleITK as sitk
from playwright.sync_api import expect

from tests.support import services
from tests.support.balls import LARGE, SMALL
from tests.support.checks import NODULES
from tests.support.viewer import (
    alert,
    choose,
    drop,
    expect_lesions,
    shown_result,
    tabs,
    type_point,
    wait_for_scan,
)


@pytest.fixture
def markups(tmp_path):
    path = tmp_path / "marks.csv"
    path.write_text("lesion_id,x_mm,y_mm,z_mm\nGTV,{},{},{}\n".format(*LARGE))
    return path


def test_marks_that_overtake_their_scan_stay_off_the_one_on_screen(page, proxy, volume, markups):
    slow = proxy.hold("POST /v1/scans")
    choose(page, volume)
    slow.wait()
    choose(page, markups)
    expect(alert(page)).to_contain_text("Drop all of them together")
    slow.open()
    expect(tabs(page)).to_have_count(0)


def test_a_mark_keeps_its_name_without_storing_it(page, folder, volume, markups):
    choose(page, markups)
    expect_lesions(page, {1: 16})
    choose(page, volume)
    expect(tabs(page)).to_have_count(0)
    choose(page, folder)
    expect(page.locator("#result")).to_contain_text("Lesion 1 · GTV")
    assert "GTV" not in page.evaluate("JSON.stringify(sessionStorage)")


def test_a_files_mark_spares_the_users_own_and_leaves_no_gap_in_the_numbers(page, markups):
    type_point(page, (-20, -20, 0))
    expect_lesions(page, {1: 16})
    page.reload()
    expect_lesions(page, {1: 16})
    markups.write_text(markups.read_text() + "second,{},{},{}\n".format(*SMALL))
    choose(page, markups)
    expect_lesions(page, {1: 16, 2: 8})
    tabs(page).first.click()
    assert shown_result(page).center_lps_mm == (-20, -20, 0)


def test_a_mask_is_told_from_the_volume_that_it_is_dropped_with(blank, volume, tmp_path):
    page = blank
    sitk.WriteImage(sitk.ReadImage(volume) > -400, tmp_path / volume.name)
    (tmp_path / "sidecar.json").write_text('{"Modality": "CT"}')
    drop(page, tmp_path / volume.name, volume, tmp_path / "sidecar.json")
    expect_lesions(page, {1: 16, 2: 12, 3: 8})
    expect(page.locator("#passed-over li b")).to_have_text(["sidecar.json"])


def test_real_segs_and_reports_dropped_on_the_open_scan_become_its_lesions(blank, held, lidc):
    page = blank
    marks = [path for kind in ("seg", "sr") for path in (lidc / kind).glob("*Nodule_00[13]_*")]
    drop(page, *marks)
    expect(alert(page)).to_contain_text("marks or masks, but no scan")
    drop(page, lidc / "ct")
    wait_for_scan(page)
    drop(page, *marks)
    expect(tabs(page)).to_contain_text(["mm", "mm"])
    tabs(page).first.click()
    center = shown_result(page).measured.center_lps_mm
    assert min(np.linalg.norm(np.subtract(center, NODULES[n].center_lps_mm)) for n in (2, 3)) < 3
    services.wait_until(lambda: len(held()) == 1)
