"""The viewer and /docs, in real Chromium. The viewer is behind a proxy with a path prefix."""

import re
import subprocess
import sys
from pathlib import Path

import httpx
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from playwright.sync_api import expect

from mvcnet.schema import Diagnosis, Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support import phantoms, services
from tests.support.checks import NODULES, SOLID
from tests.support.proxy import running_proxy
from tests.support.viewer import (
    axial,
    choose,
    click,
    downloaded,
    drag,
    drop,
    on_screen,
    open_page,
    press,
    tabs,
    type_point,
    wait_for_answers,
    wait_for_scan,
)

HOSTILE = "<img src=x onerror=\"document.title='ran'\">"
KEY, READ_ONLY_KEY = "k" * 16, "r" * 16
# Synthetic balls in the middle slice, by their diameters.
BALLS = {16: (-22.0, -20.0, 0.0), 12: (22.0, -20.0, 0.0), 8: (0.0, 22.0, 0.0)}
LARGE, MIDDLE, SMALL = BALLS.values()
DIAGNOSE = "POST /v1/diagnose"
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


def balls(seed):
    rng = np.random.default_rng(seed)

    def field(points):
        depth = np.max([d / 2 - np.linalg.norm(points - at, axis=-1) for d, at in BALLS.items()], 0)
        return -850 + 880 * np.clip(depth + 0.5, 0, 1) + rng.normal(0, 20, depth.shape)

    return field


def ball_series(seed=0, number=1):
    """Image 21 of 41 is the middle one, and the numbers fall as z rises."""
    images = phantoms.series(balls(seed), np.zeros(3), size=(96, 96), depths=range(40, -41, -2))
    for image in images:
        image.PatientName, image.PatientID, image.StudyDate = "Phantom^Ada", "P-7", "20240305"
        image.SeriesNumber = number
    return images


@pytest.fixture(scope="module")
def browser():
    with services.chromium() as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return phantoms.save(ball_series(), tmp_path_factory.mktemp("scans") / "it's ct")


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "case 9.nii.gz"
    sitk.WriteImage(phantoms.volume(balls(1), np.zeros(3), 81), path)
    return path


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    images = [*ball_series(2, number=2), *ball_series(3, number=3)[1:-1]]
    return phantoms.save(images, tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A gateway whose library and held scans the tests may change."""
    with running_gateway(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture
def held(site):
    """Lists the ids of the scans that were held since the test began."""

    def every():
        return {path.parent.name for path in site.log.parent.glob("data/scratch/*/scans/*/index*")}

    before = every()
    return lambda: every() - before


@pytest.fixture
def library(site):
    with Client(site.url) as client:
        yield client
        for lesion in list(client.list_lesions()):
            httpx.delete(f"{site.url}/v1/lesions/{lesion.id}").raise_for_status()


@pytest.fixture
def proxy(site):
    with running_proxy(site.url) as running:
        yield running


@pytest.fixture
def blank(browser, proxy, held):
    page = open_page(browser, proxy.url)
    yield page
    assert (page.title(), page.faults) == ("mvcnet", [])
    page.context.close()


@pytest.fixture
def page(blank, folder):
    choose(blank, folder)
    wait_for_scan(blank)
    return blank


def marked(page, *points):
    for point in points:
        click(page, point)
        wait_for_answers(page)


def expect_lesions(page, sizes):
    """The list has these numbers, each with its ball's diameter to within 2 mm."""
    near = ["|".join(map(str, range(size - 2, size + 3))) for size in sizes.values()]
    patterns = [rf"^{number} ({mm})(\.\d)? mm" for number, mm in zip(sizes, near, strict=True)]
    expect(tabs(page)).to_have_text(list(map(re.compile, patterns)))


def alert(page):
    return page.get_by_role("alert")


def shown_result(page):
    return Diagnosis.model_validate_json(downloaded(page, "JSON")[1].read_bytes()).lesions[0]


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


def test_a_correction_keeps_the_number_and_can_be_undone(page):
    marked(page, SMALL, LARGE)
    first = tabs(page).first.inner_text()
    type_point(page, (3, 22, 0))
    expect(page.locator("#notices")).to_contain_text("Lesion 1 was marked again")
    expect_lesions(page, {1: 8, 2: 16})
    assert shown_result(page).center_lps_mm == (3, 22, 0)
    press(page, "Undo")
    expect(tabs(page).first).to_have_text(first)
    assert shown_result(page).center_lps_mm == pytest.approx(SMALL, abs=0.3)


def test_a_removal_can_be_undone(page):
    marked(page, LARGE)
    press(page, "Remove")
    marked(page, SMALL)
    expect_lesions(page, {2: 8})
    page.keyboard.press("Control+z")
    expect_lesions(page, {1: 16, 2: 8})


def test_a_click_on_nothing_is_answered_but_not_listed(page):
    marked(page, LARGE, (30, 30, 0))
    expect(page.locator("#result")).to_contain_text("sees no lung nodule")
    marked(page, SMALL)
    expect_lesions(page, {1: 16, 2: 8})


def test_a_slip_or_a_cancelled_drag_replaces_nothing(page, proxy):
    marked(page, LARGE)
    x, y = on_screen(page, LARGE)
    for pixels in (6, 14):
        drag(page, (x, y), (x + pixels, y))
        wait_for_answers(page)
        expect_lesions(page, {1: 16})
    asked = proxy.calls.count(DIAGNOSE)
    page.mouse.move(*on_screen(page, (16, -20, 0)))
    page.mouse.down()
    page.mouse.move(*on_screen(page, (28, -20, 0)))
    page.keyboard.press("Escape")
    page.mouse.up()
    expect_lesions(page, {1: 16})
    assert proxy.calls.count(DIAGNOSE) == asked


def test_replies_out_of_order_keep_their_lesions_and_spare_the_typing(page, proxy):
    slow = proxy.hold(DIAGNOSE)
    click(page, LARGE)
    slow.wait()
    expect(page.locator("#result")).to_contain_text("Diagnosing")
    click(page, SMALL)
    page.get_by_label("Label").press_sequentially("hamar")
    slow.open()
    expect_lesions(page, {1: 16, 2: 8})
    page.keyboard.type("toma")
    expect(page.get_by_label("Label")).to_have_value("hamartoma")
    expect(page.locator("#result .title").first).to_contain_text("Lesion 2")


def test_a_reply_does_not_move_the_slice_under_a_drag(page, proxy):
    slow = proxy.hold(DIAGNOSE)
    type_point(page, (-22, -20, 4))
    page.mouse.move(*on_screen(page, (16, -20, 0)))
    page.mouse.down()
    slow.open()
    expect_lesions(page, {1: 16})
    page.mouse.move(*on_screen(page, (28, -20, 0)))
    page.mouse.up()
    expect_lesions(page, {1: 16, 2: 12})
    shown = shown_result(page)
    assert (*shown.center_lps_mm, shown.diameter_mm) == pytest.approx((*MIDDLE, 12), abs=0.3)


def test_a_failed_diagnosis_stays_listed_and_can_be_tried_again(page, proxy):
    proxy.fail(DIAGNOSE)
    marked(page, LARGE)
    expect(tabs(page)).to_have_text(["1 failed"])
    press(page, "Try again")
    expect_lesions(page, {1: 16})


def test_the_last_scan_opened_shows_and_the_overtaken_one_is_deleted(
    blank, proxy, held, folder, volume
):
    slow = proxy.hold("POST /v1/scans")
    choose(blank, folder)
    slow.wait()
    choose(blank, volume)
    wait_for_scan(blank)
    assert len(held()) == 2
    slow.open()
    services.wait_until(lambda: len(held()) == 1)
    expect(blank.locator("#scan-name strong")).to_have_text("case 9.nii.gz")


def test_a_cancelled_upload_leaves_the_open_scan_alone(page, proxy, held, volume):
    before, slow = held(), proxy.hold("POST /v1/scans")
    choose(page, volume)
    slow.wait()
    expect(page.locator("#notices")).to_contain_text("Reading")
    press(page, "Cancel")
    slow.open()
    services.wait_until(lambda: held() == before)
    expect(page.locator("#scan-name")).to_contain_text("Phantom, Ada")


def test_each_series_keeps_its_marks_however_quickly_they_are_switched(blank, proxy, study):
    page = blank
    choose(page, study)
    wait_for_scan(page)
    expect(alert(page)).to_have_count(0)
    series = page.get_by_label("Series")
    expect(series.locator("option").last).to_have_text(
        "Phantom, Ada · P-7 · 2024-03-05 · series 3 · 39 images"
    )
    marked(page, LARGE)
    series.select_option(index=1)
    expect(page.locator("#scan-name .quiet")).to_contain_text("series 3")
    expect(tabs(page)).to_have_count(0)
    slow = proxy.hold("GET .*/geometry")
    series.select_option(index=0)
    slow.wait()
    series.select_option(index=1)
    wait_for_scan(page)
    asked = proxy.calls.count("GET /v1/model?")  # the last call of an opening
    slow.open()
    services.wait_until(lambda: proxy.calls.count("GET /v1/model?") > asked)
    marked(page, SMALL)
    expect_lesions(page, {1: 8})
    series.select_option(index=0)
    expect_lesions(page, {1: 16})


def test_a_reload_keeps_the_scan_the_marks_and_the_means_to_delete_it(page, held):
    marked(page, LARGE, MIDDLE, SMALL)
    page.reload()
    expect_lesions(page, {1: 16, 2: 12, 3: 8})
    expect(page.locator("#scan-name")).to_contain_text("Phantom, Ada")
    expect(page.get_by_role("link", name="API")).to_have_attribute("target", "_blank")
    press(page, "Delete scan")
    expect(page.get_by_text("Drop a CT scan here")).to_be_visible()
    assert not held()


@pytest.mark.parametrize("is_reloaded", [False, True])
def test_marks_outlive_the_held_scan(page, site, held, folder, is_reloaded):
    marked(page, LARGE)
    httpx.delete(f"{site.url}/v1/scans/{held().pop()}").raise_for_status()
    if is_reloaded:
        page.reload()
        expect(alert(page)).to_contain_text("its marks come back")
        choose(page, folder)
        expect_lesions(page, {1: 16})
    else:
        marked(page, SMALL)
        press(page, "Upload it again")
        expect_lesions(page, {1: 16, 2: 8})
    expect(alert(page)).to_have_count(0)


def test_a_wrong_file_leaves_the_scan_and_its_marks(page, tmp_path):
    marked(page, LARGE)
    (tmp_path / "notes.txt").write_text("x")
    drop(page, tmp_path / "notes.txt")
    expect(alert(page)).to_contain_text("The files hold no scan")
    expect_lesions(page, {1: 16})


def test_a_failed_deletion_is_an_error_and_can_be_repeated(page, held):
    page.context.set_offline(True)
    press(page, "Delete scan")
    expect(alert(page).last).to_contain_text("not deleted. The gateway cannot be reached")
    page.context.set_offline(False)
    assert held()
    press(page, "Delete scan")
    expect(alert(page)).to_have_count(0)
    expect(page.get_by_text("Drop a CT scan here")).to_be_visible()
    assert not held()


def test_a_replaced_scan_that_was_not_deleted_is_deleted_after_a_reload(page, proxy, held, volume):
    proxy.fail("DELETE")
    choose(page, volume)
    expect(alert(page)).to_contain_text("An earlier scan is still on the gateway")
    page.reload()
    services.wait_until(lambda: len(held()) == 1)


def test_a_reload_while_a_scan_opens_leaves_nothing_on_the_gateway(blank, proxy, held, folder):
    slow = proxy.hold("GET .*/geometry")
    choose(blank, folder)
    slow.wait()
    blank.reload()
    services.wait_until(lambda: not held())
    slow.open()


def test_a_failed_save_shows_in_the_window_whichever_lesion_is_chosen(page, proxy, library):
    marked(page, LARGE, SMALL)
    failing = proxy.hold("POST /v1/lesions", fails=True)
    press(page, "Save to library")
    tabs(page).first.click()
    failing.open()
    expect(alert(page)).to_contain_text(re.compile("Lesion 2 of P-7.* was not saved"))
    expect(alert(page)).to_be_in_viewport(ratio=1)
    tabs(page).last.click()
    page.get_by_label("Label").fill(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.locator("#notices")).to_have_text(
        f"Lesion 2 was saved as {HOSTILE}.\N{MULTIPLICATION SIGN}"
    )
    assert [lesion.label for lesion in library.list_lesions()] == [HOSTILE]


def test_a_neighbour_leads_to_its_card_whose_changes_reach_the_list(page, library, volume):
    (stored,) = library.add_lesions(volume, Lesion(center_lps_mm=LARGE), label=HOSTILE)
    marked(page, LARGE)
    page.get_by_label("Similar lesions from").select_option(label="Own library")
    neighbours = page.locator("#similar figure:not(.own)")
    expect(neighbours).to_contain_text([HOSTILE])
    expect(neighbours.locator("img")).to_have_js_property("naturalWidth", 492)
    neighbours.get_by_role("button").click()
    card = page.locator("article")
    expect(card).to_contain_text(f"id {stored.id}")
    expect(card.locator("h2")).to_have_text(HOSTILE)
    card.get_by_label("Label").fill("granuloma")
    page.keyboard.press("Enter")
    expect(neighbours).to_contain_text(["granuloma"])
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Erase")
    expect(page.locator("#count")).to_have_text("0 lesions found")
    expect(page.locator("#similar")).to_contain_text("None.")
    assert not list(library.list_lesions())


def test_the_patient_key_goes_with_every_diagnosis(page, library, volume):
    library.add_lesions(volume, Lesion(center_lps_mm=LARGE), patient_key="p7")
    marked(page, LARGE)
    page.get_by_label("Similar lesions from").select_option(label="Own library")
    expect(page.locator("#similar figure")).to_have_count(2)
    page.get_by_label("Patient key").fill("p7")
    marked(page, SMALL)
    expect(page.locator("#similar")).to_contain_text("None.")
    tabs(page).first.click()
    expect(page.locator("#similar")).to_contain_text("None.")


@pytest.mark.parametrize("width", [1280, 800])
def test_a_click_on_save_straight_from_the_patient_key_saves(page, library, width):
    marked(page, LARGE)
    expect(page.get_by_role("button", name="DICOM SEG")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": width, "height": 800})
    page.get_by_label("Patient key").fill("p7")
    press(page, "Save to library")
    expect(page.locator("#notices")).to_contain_text("Lesion 1 was saved")
    assert [lesion.patient_key for lesion in library.list_lesions()] == ["p7"]


def test_a_double_click_counts_once(page, proxy):
    marked(page, LARGE)
    page.mouse.dblclick(*on_screen(page, SMALL))
    expect_lesions(page, {1: 16, 2: 8})
    page.get_by_role("button", name="Remove").dblclick()
    expect_lesions(page, {1: 16})
    page.get_by_role("button", name="Undo").dblclick()
    expect_lesions(page, {1: 16, 2: 8})
    expect(page.locator("#result")).to_contain_text("Lesion 2")
    assert proxy.calls.count(DIAGNOSE) == 2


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


def test_the_readout_follows_the_slice_under_a_resting_mouse(page):
    readout = page.locator("footer output")
    page.mouse.move(*on_screen(page, LARGE))
    expect(readout).to_have_text(re.compile(r" -?0\.0 · -?\d{1,2} HU"))
    page.keyboard.press("PageUp")
    expect(readout).to_have_text(re.compile(r" 20\.0 · -[789]\d\d HU"))
    page.locator("h1").hover()
    expect(readout).to_be_empty()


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


def test_the_advice_for_several_scans_can_be_followed_on_the_page(blank, folder, volume):
    choose(blank, volume, *folder.iterdir())
    expect(alert(blank)).to_contain_text("Give one volume, or only the DICOM files")


def test_the_library_counts_pages_and_searches(blank, proxy, library):
    page = blank
    for seed in range(9):
        lesions = [Lesion(center_lps_mm=at, diameter_mm=size) for size, at in BALLS.items()]
        scan = phantoms.volume(balls(10 + seed), np.zeros(3), 56, 1.5)
        library.add_lesions(scan, lesions, label=f"kind {seed % 3}", patient_key=f"p{seed}")
    press(page, "Library")
    expect(page.locator("#count")).to_have_text("27 lesions")
    slow = proxy.hold(r"GET /v1/lesions\?")
    page.get_by_role("button", name="More").dblclick()
    slow.open()
    expect(page.locator("article")).to_have_count(24)
    expect(page.locator("article").first.get_by_label("Patient key")).to_have_value("p8")
    slow = proxy.hold(r"GET /v1/lesions\?")
    page.get_by_label("Search").fill("kind")
    slow.wait()
    page.get_by_label("Search").fill("kind 1")
    expect(page.locator("#count")).to_have_text("9 lesions found")
    slow.open()
    page.evaluate("fetch('healthz').then(() => null)")  # it returns after the late reply
    expect(page.locator("article")).to_have_count(9)
    page.get_by_label("Of the patient key").fill("p4")
    expect(page.locator("article h2")).to_have_text(["kind 1"] * 3)
    assert sum("after=" in call for call in proxy.calls) == 1


def test_missing_and_damaged_images_show_as_stripes(blank, tmp_path):
    page, images = blank, ball_series()
    scan = phantoms.save(images[:3] + images[7:], tmp_path / "ct")
    damaged = scan / "0033.dcm"
    damaged.write_bytes(damaged.read_bytes()[:-5000])
    choose(page, scan)
    wait_for_scan(page)
    expect(page.locator(".pane.coronal")).to_contain_text("images missing or damaged")
    marked(page, SMALL)
    for key in ("PageUp", "ArrowUp", "ArrowUp", "ArrowUp"):
        page.keyboard.press(key)
    expect(page.locator(".pane.axial b")).to_have_text("axial · image 8")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".pane.axial")).to_contain_text("images missing or damaged")
    expect(page.locator(".pane.axial b")).to_have_text("axial")
    page.keyboard.press("ArrowUp")
    expect(page.locator(".pane.axial .caption")).to_have_text("axial · image 3z 36.0 mm")


def test_a_slice_that_fails_says_so_and_can_be_tried_again(page, proxy):
    proxy.fail("GET .*plane=axial")
    page.keyboard.press("PageUp")
    press(page, "Try again")
    expect(page.locator(".pane.axial b")).to_have_text("axial · image 11")


def test_typed_numbers_are_understood_or_plainly_refused(page):
    marked(page, MIDDLE)
    for text in ("22, 20", "22,0 20", "a, b, c"):
        type_point(page, text)
        expect(alert(page)).to_contain_text("Type the point as three numbers")
        expect(page.locator("#result h2")).to_have_count(0)
    type_point(page, "0, 0, 900")
    expect(alert(page)).to_contain_text("is outside the scan, which spans")
    type_point(page, "22,0 mm; 20,5 mm; 0", "RAS mm", "16,0 mm")
    assert shown_result(page).center_lps_mm == (-22, -20.5, 0)
    type_point(page, "0,\N{MINUS SIGN}22,0")
    expect_lesions(page, {1: 12, 2: 16, 3: 8})
    expect(page.locator("#typed option")).to_have_text(["LPS mm", "RAS mm", "Column, row"])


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


def test_a_key_is_tried_before_it_is_kept_and_can_be_forgotten(browser, folder, tmp_path):
    def enter(key):
        page.get_by_label("API key").fill(key)
        page.keyboard.press("Enter")

    with running_gateway(tmp_path, api_keys=KEY, read_only_api_keys=READ_ONLY_KEY) as gateway:
        page = open_page(browser, gateway.url)
        enter("wrong")
        expect(alert(page)).to_have_text("That key was not accepted.")
        enter(READ_ONLY_KEY)
        expect(page.get_by_role("dialog")).to_have_count(0)
        choose(page, folder)
        wait_for_scan(page)
        marked(page, LARGE)
        press(page, "Save to library")
        enter("typo")
        expect(alert(page)).to_have_text("That key was not accepted.")
        press(page, "Cancel")
        expect(alert(page)).to_contain_text("was not saved. This key can only read")
        marked(page, SMALL)
        expect_lesions(page, {1: 16, 2: 8})
        press(page, "Save to library")
        enter(KEY)
        expect(page.locator("#notices")).to_contain_text("Lesion 2 was saved")
        press(page, "Key")
        press(page, "Forget the key")
        assert KEY not in page.evaluate("JSON.stringify(sessionStorage)")
        press(page, "Library")
        expect(page.get_by_text("This gateway needs an API key.")).to_be_visible()
        assert page.faults == []
        page.context.close()


def test_a_model_with_no_outliner_takes_drags_and_typed_diameters(browser, folder, tmp_path):
    repository = Path(__file__).parents[1] / "stored/model-repository-1"
    with running_gateway(tmp_path, model_repository=repository) as gateway:
        page = open_page(browser, gateway.url)
        choose(page, folder)
        wait_for_scan(page)
        click(page, SMALL)
        expect(tabs(page)).to_have_count(0)
        page.keyboard.press("Enter")
        page.keyboard.type("8\n")
        drag(page, on_screen(page, (16, -20, 0)), on_screen(page, (28, -20, 0)))
        expect_lesions(page, {1: 8, 2: 12})
        expect(page.locator(".verdict strong")).to_contain_text("Model output")
        type_point(page, (3, 22, 0), diameter="9")
        expect(tabs(page)).to_contain_text(["1 9 mm", "2 12 mm"])
        expect(tabs(page)).to_have_count(2)
        assert page.faults == []
        page.context.close()


def test_an_upload_from_the_docs_page_needs_no_internet(browser, gateway, chest):
    page = open_page(browser, gateway.url)
    page.goto(f"{gateway.url}/docs")
    page.locator(".opblock-summary").first.click()
    page.locator('[data-property-name="center_lps_mm"] input[type=text]').fill("-78,18,22")
    page.locator('[data-property-name="diameter_mm"] input[type=text]').fill("22")
    page.locator('[data-property-name="files"] button').first.click()
    page.locator('[data-property-name="files"] input[type=file]').set_input_files(chest)
    with page.expect_response("**/v1/diagnose") as reply:
        page.get_by_role("button", name="Execute").click()
    assert reply.value.status == 200, reply.value.text()
    expect(page.locator(".live-responses-table")).to_contain_text("malignant")
    assert page.faults == []
