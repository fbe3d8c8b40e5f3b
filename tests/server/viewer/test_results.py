"""What the viewer shows of a result, and what it gives to take away."""

import re
import subprocess
import sys

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

from mvcnet.schema import Lesion
from tests.support.balls import LARGE, SMALL
from tests.support.checks import NODULES, SOLID
from tests.support.viewer import (
    DIAGNOSE,
    alert,
    axial,
    click,
    downloaded,
    drop,
    marked,
    on_screen,
    press,
    shown_result,
    tabs,
    type_point,
    wait_for_answers,
    wait_for_scan,
)

OUTLINE_WIDTHS = """(canvas) => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const rows = new Map();
  for (let at = 0; at < data.length / 4; at++) {
    if (data[4 * at] - data[4 * at + 2] < 120) continue;
    const row = Math.floor(at / width);
    rows.set(row, [...(rows.get(row) ?? []), at % width]);
  }
  return [...rows.values()].map((columns) => columns.at(-1) - columns[0]);
}"""


def test_a_click_on_the_real_nodule_gives_the_apis_result_and_spares_its_neighbour(
    blank, client, lidc
):
    page = blank
    drop(page, lidc / "ct")
    wait_for_scan(page)
    expect(page.locator("#scan-name")).to_contain_text("LIDC-IDRI-0003")
    for _ in range(5):
        page.keyboard.press("ArrowUp")
    page.mouse.move(*on_screen(page, SOLID.center_lps_mm))
    page.mouse.wheel(0, -100)
    expect(page.locator(".pane.axial")).to_contain_text("image 65z -191.5 mm")
    # The screen position comes from the table's column and row, not from the page's own arithmetic.
    box = axial(page).bounding_box()
    scale = min(box["width"], box["height"]) / 512
    x = box["x"] + box["width"] / 2 + (366.7 - 255.5) * scale
    y = box["y"] + box["height"] / 2 + (350.26 - 255.5) * scale
    brightness = "(c, [x, y]) => c.getContext('2d').getImageData(x, y, 1, 1).data[0]"
    nodule, lung = ([at - box["x"], y - box["y"] + 5] for at in (x, x + 30 * scale))
    assert axial(page).evaluate(brightness, nodule) > 170 > axial(page).evaluate(brightness, lung)
    page.mouse.click(x, y)
    expect(page.locator(".verdict strong")).to_contain_text("high suspicion")
    shown = shown_result(page)
    assert np.linalg.norm(np.subtract(shown.center_lps_mm, SOLID.center_lps_mm)) < 1.5
    (direct,) = client.diagnose(lidc / "ct", Lesion(center_lps_mm=shown.center_lps_mm)).lesions
    assert (shown.probabilities, shown.similar) == (direct.probabilities, direct.similar)
    expect(page.locator("#result h2")).to_have_text(direct.summary)
    expect(page.locator("#similar")).to_contain_text(direct.similar[0].id)
    assert pydicom.dcmread(downloaded(page, "DICOM report")[1]).PatientID == "LIDC-IDRI-0003"

    page.get_by_label("Window").select_option(label="Soft tissue")
    assert axial(page).evaluate(brightness, lung) == 0
    axial(page).press("+")
    left, right = (on_screen(page, (at, 0, 0))[0] for at in (0, 0.820312))
    assert right - left == pytest.approx(1.4 * scale, rel=0.01)

    type_point(page, NODULES[1].center_lps_mm)
    wait_for_answers(page)
    ground_glass = tabs(page).nth(1).inner_text()
    type_point(page, (72.0, 77.3, -198.6))
    expect(page.locator("#notices")).to_contain_text("Lesion 1 was marked again")
    expect(tabs(page)).to_have_text([re.compile("^1 "), ground_glass])


def test_the_outline_has_the_balls_size_in_all_three_panes(page):
    marked(page, LARGE)
    for plane, extent_mm in (("axial", (96, 96)), ("coronal", (96, 81)), ("sagittal", (96, 81))):
        canvas = page.locator(f".pane.{plane} canvas")
        expect(page.locator(f".pane.{plane}")).to_contain_text(re.compile(r" (0\.0|-\d\d\.\d) mm"))
        box = canvas.bounding_box()
        scale = min(box["width"] / extent_mm[0], box["height"] / extent_mm[1])
        widths = canvas.evaluate(OUTLINE_WIDTHS)[-int(12 * scale) :]  # below the lesion's number
        assert max(widths) / scale == pytest.approx(16, abs=2)


def test_the_scan_and_the_image_are_named_and_so_are_downloads(page):
    expect(page.locator("#scan-name")).to_have_text(
        "Phantom, Ada · P-72024-03-05 · series 1 · 41 images"
    )
    page.keyboard.press("ArrowUp")
    expect(page.locator(".pane.axial b")).to_have_text("axial · image 20")
    marked(page, LARGE)
    assert downloaded(page, "JSON")[0] == "P-7_2024-03-05_series-1_lesion-1.json"
    name, path = downloaded(page, "DICOM SEG")
    assert name == "P-7_2024-03-05_series-1_segmentation.dcm"
    assert [segment.SegmentLabel for segment in pydicom.dcmread(path).SegmentSequence] == ["1"]
    assert "Ada" not in page.evaluate("JSON.stringify([sessionStorage, localStorage])")


def test_the_sample_shows_pictures_and_evidence_in_words(blank, proxy):
    page = blank
    press(page, "Synthetic sample")
    expect(page.locator("#similar img")).to_have_count(6)
    expect(page.locator("header")).to_contain_text("For research only")
    assert proxy.calls.count(DIAGNOSE) == 1
    press(page, "More similar lesions")
    expect(page.locator("#similar img")).to_have_count(12)
    page.get_by_text("Why: what each view says").click()
    expect(page.locator("#evidence figure")).to_have_count(9)
    expect(page.locator("#result")).not_to_contain_text(re.compile("logit|xy_|`|\\b(0|100)%"))


def test_a_dicom_download_never_leaves_out_a_listed_lesion(page, proxy):
    marked(page, LARGE)
    failing = proxy.hold(DIAGNOSE, fails=True)
    click(page, SMALL)
    tabs(page).first.click()
    press(page, "DICOM SEG")
    expect(alert(page)).to_contain_text("Nothing was downloaded. Lesion 2 is still waiting")
    failing.open()
    wait_for_answers(page)
    press(page, "DICOM report")
    expect(alert(page)).to_contain_text("Nothing was downloaded. Lesion 2 failed")


def test_the_copied_requests_run_beside_a_scan_that_was_opened_as_a_folder(page, folder):
    marked(page, LARGE)
    share = shown_result(page).probabilities["malignant"]
    runs = ("Copy curl", "^tar", ["sh", "-c"]), ("Copy Python", "^from", [sys.executable, "-c"])
    for button, start, runner in runs:
        press(page, button)
        expect(page.get_by_label("The request")).to_have_value(re.compile(start))
        code = page.evaluate("navigator.clipboard.readText()")
        printed = subprocess.check_output([*runner, code], cwd=folder.parent, text=True)
        assert repr(share) in printed
