"""Opening, showing, switching and deleting scans."""

import re

import httpx
import pytest
from playwright.sync_api import expect

from tests.support import phantoms, services
from tests.support.balls import LARGE, MIDDLE, SMALL, ball_series
from tests.support.viewer import (
    alert,
    choose,
    drop,
    expect_lesions,
    marked,
    on_screen,
    press,
    tabs,
    wait_for_scan,
)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    images = [*ball_series(2, number=2), *ball_series(3, number=3)[1:-1]]
    return phantoms.save(images, tmp_path_factory.mktemp("study"))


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


def test_the_advice_for_several_scans_can_be_followed_on_the_page(blank, folder, volume):
    choose(blank, volume, *folder.iterdir())
    expect(alert(blank)).to_contain_text("Give one volume, or only the DICOM files")


def test_the_readout_follows_the_slice_under_a_resting_mouse(page):
    readout = page.locator("footer output")
    page.mouse.move(*on_screen(page, LARGE))
    expect(readout).to_have_text(re.compile(r" -?0\.0 · -?\d{1,2} HU"))
    page.keyboard.press("PageUp")
    expect(readout).to_have_text(re.compile(r" 20\.0 · -[789]\d\d HU"))
    page.locator("h1").hover()
    expect(readout).to_be_empty()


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
