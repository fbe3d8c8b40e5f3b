"""The viewer and /docs, in real Chromium."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

from mvcnet.schema import Diagnosis, Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import NODULES, chest_series
from tests.support import services
from tests.support.checks import SOLID
from tests.support.viewer import axial, drag, on_screen, open_page, wait_for_scan

HOSTILE = "<img src=x onerror=\"document.title='ran'\">"


@pytest.fixture(scope="module")
def browser():
    with services.chromium() as running:
        yield running


def downloaded(page, button):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    return Path(download.value.path())


def test_dragging_across_the_real_nodule_gives_its_centre_and_the_apis_result(
    browser, gateway, client, lidc, tmp_path
):
    page = open_page(browser, gateway.url)
    dropping = {
        "x": 400,
        "y": 400,
        "data": {"items": [], "files": [str(lidc / "ct")], "dragOperationsMask": 1},
    }
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, **dropping})
    wait_for_scan(page)
    for _ in range(4):
        page.keyboard.press("ArrowUp")
    page.mouse.move(*on_screen(page, SOLID.center_lps_mm))
    page.mouse.wheel(0, -100)
    expect(axial(page)).to_have_attribute("data-slice", "75")  # from below: instance 65 of 140
    # The screen position comes from the table's column and row, not from the page's own arithmetic.
    box = axial(page).bounding_box()
    scale = min(box["width"], box["height"]) / 512
    x, y = (
        box["x"] + box["width"] / 2 + (366.7 - 255.5) * scale,
        box["y"] + box["height"] / 2 + (350.26 - 255.5) * scale,
    )
    brightness = "(c, [x, y]) => c.getContext('2d').getImageData(x, y, 1, 1).data[0]"
    assert [
        axial(page).evaluate(brightness, [at - box["x"], y - box["y"]]) > 170
        for at in (x, x + 30 * scale)
    ] == [True, False]
    drag(page, (x - 18.9 * scale, y), (x + 18.9 * scale, y))
    expect(page.locator("#result h2")).to_have_text("Model output: malignant")
    expect(page.locator(".views figure")).to_have_count(9)
    (shown,) = Diagnosis.model_validate_json(downloaded(page, "JSON").read_bytes()).lesions
    assert np.linalg.norm(np.subtract(shown.center_lps_mm, SOLID.center_lps_mm)) < 1.5
    assert shown.diameter_mm == pytest.approx(31, abs=1)
    (direct,) = client.diagnose(
        lidc / "ct", Lesion(center_lps_mm=shown.center_lps_mm, diameter_mm=shown.diameter_mm)
    ).lesions
    assert (shown.probabilities, shown.similar) == (direct.probabilities, direct.similar)
    expect(page.locator("#result")).to_contain_text(direct.similar[0].id)
    assert pydicom.dcmread(downloaded(page, "DICOM report")).PatientID == "LIDC-IDRI-0003"

    page.locator("#window").select_option(label="Soft tissue")
    assert axial(page).evaluate(brightness, [x + 30 * scale - box["x"], y - box["y"] + 5]) == 0
    axial(page).press("+")
    left, right = (on_screen(page, (at, 0, 0))[0] for at in (0, 0.820312))
    assert right - left == pytest.approx(1.4 * scale, rel=0.01)

    subprocess.run(
        [sys.executable, "-m", "zipfile", "-c", tmp_path / "scan.zip", lidc / "ct"], check=True
    )
    for button, runner in (("Copy curl", ["sh", "-c"]), ("Copy Python", [sys.executable, "-c"])):
        page.get_by_role("button", name=button).click()
        expect(page.locator("#result")).to_contain_text("Copied")
        printed = subprocess.check_output(
            [*runner, page.evaluate("navigator.clipboard.readText()")], cwd=tmp_path, text=True
        )
        assert repr(direct.probabilities["malignant"]) in printed
    assert page.faults == []


def test_the_sample_typed_lesions_errors_and_the_library_with_a_key(browser, tmp_path):
    with running_gateway(tmp_path, api_keys="k" * 16) as gateway:
        page = open_page(browser, gateway.url)
        page.get_by_label("API key", exact=True).last.fill("k" * 16)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Synthetic sample").click()
        expect(page.locator("#result h2")).to_have_text("Model output: malignant")
        expect(page.locator("header")).to_contain_text("For research only")

        def type_lesion(center, frame="RAS mm"):
            page.get_by_label("Frame", exact=False).first.select_option(label=frame)
            page.get_by_label("Centre").fill(center)
            page.get_by_label("Diameter, mm").fill("7")
            page.keyboard.press("Enter")

        type_lesion("0, 0, 900")
        expect(page.locator("#lesion-error")).to_contain_text("is outside the scan, which spans")
        type_lesion("14 -38 -48", "LPS mm")
        expect(page.locator("#result")).to_contain_text("sees no lung nodule")
        type_lesion("-88, -30, -30")
        expect(page.locator("#result h2")).to_have_text("Model output: benign")
        expect(page.locator("#lesions [aria-current]")).to_have_count(3)

        page.get_by_placeholder("Label").fill(HOSTILE)
        page.keyboard.press("Enter")
        expect(page.locator("#result")).to_contain_text(f"Saved as {HOSTILE}")
        page.get_by_role("button", name="Library", exact=True).click()
        expect(page.locator("#library article h2")).to_have_text(HOSTILE)
        page.wait_for_function(
            "() => document.querySelector('#library article img').naturalWidth > 0"
        )
        assert (page.title(), page.locator('img[src="x"]').count()) == ("mvcnet", 0)
        page.locator("#library input").fill("granuloma")
        page.keyboard.press("Enter")
        expect(page.locator("#library article h2")).to_have_text("granuloma")
        page.on("dialog", lambda dialog: dialog.accept())
        page.get_by_role("button", name="Erase").click()
        expect(page.locator("#library article")).to_have_count(0)
        page.keyboard.press("Escape")
        page.get_by_role("button", name="Delete scan").click()
        expect(page.get_by_text("Drop a CT scan here")).to_be_visible()
        assert not list(tmp_path.glob("data/scratch/*/scans/*")) and page.faults == []


def test_a_neighbour_from_the_site_is_shown_with_its_picture(browser, tmp_path):
    images = chest_series()
    for image in images:
        image.SeriesInstanceUID = "1.2.3"
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        client.add_lesions(images, NODULES[0], label=HOSTILE)
        page = open_page(browser, gateway.url)
        page.get_by_role("button", name="Synthetic sample").click()
        expect(page.locator("#result tr").nth(1)).to_contain_text(HOSTILE)
        page.wait_for_function("() => document.querySelector('.thumbnail').naturalWidth > 0")
        assert (page.title(), page.faults) == ("mvcnet", [])


def test_choosing_a_series_and_dropping_what_is_no_scan(browser, gateway, real_data):
    page = open_page(browser, gateway.url)
    files = page.evaluate_handle(
        "() => { const t = new DataTransfer(); t.items.add(new File(['x'], 'a.txt')); return t }"
    )
    page.dispatch_event("body", "drop", {"dataTransfer": files})
    expect(page.locator("#scan-error")).to_contain_text("The files hold no scan")
    page.locator("#folder").set_input_files(real_data / "siemens-8mm")
    expect(page.locator("#series option")).to_have_count(3)
    page.locator("#series").select_option(index=2)
    wait_for_scan(page)
    page.keyboard.press("Enter")
    page.keyboard.type("10\n")
    expect(page.locator("#result")).to_contain_text("thinner reconstruction")
    assert page.faults == []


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
