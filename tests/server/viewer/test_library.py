"""Saving lesions in the library, and browsing it."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from mvcnet.schema import Lesion
from tests.support import phantoms
from tests.support.balls import BALLS, LARGE, SMALL, balls
from tests.support.viewer import alert, marked, press, tabs

HOSTILE = "<img src=x onerror=\"document.title='ran'\">"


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
