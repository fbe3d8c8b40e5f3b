"""Marking lesions by click, drag or typing, and correcting them."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from mvcnet_server.demo.process import running_gateway
from tests.support.balls import LARGE, MIDDLE, SMALL
from tests.support.viewer import (
    DIAGNOSE,
    alert,
    choose,
    click,
    drag,
    expect_lesions,
    marked,
    on_screen,
    open_page,
    press,
    shown_result,
    tabs,
    type_point,
    wait_for_answers,
    wait_for_scan,
)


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


def test_a_model_with_no_outliner_takes_drags_and_typed_diameters(browser, folder, tmp_path):
    repository = Path(__file__).parents[2] / "stored/model-repository-1"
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
