"""Drives the viewer as a user does."""

import re
from pathlib import Path

from playwright.sync_api import expect

from mvcnet.schema import Diagnosis

DIAGNOSE = "POST /v1/diagnose"

expect.set_options(timeout=60_000)


def open_page(browser, url):
    page = browser.new_context(
        viewport={"width": 1280, "height": 800}, permissions=["clipboard-read", "clipboard-write"]
    ).new_page()
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(str(error)))
    page.on(
        "request",
        lambda request: (
            request.url.startswith((url, "data:", "blob:")) or page.faults.append(request.url)
        ),
    )
    page.goto(url)
    return page


def axial(page):
    return page.locator(".pane.axial canvas")


def wait_for_scan(page):
    expect(page.locator('.pane canvas:not([data-slice=""])')).to_have_count(3)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)


def on_screen(page, point_lps_mm):
    """Where the axial pane draws a point."""
    x, y = page.evaluate(
        "async (p) => (await import('./viewer/panes/pane.js')).panes[0].toScreen(p)",
        list(point_lps_mm),
    )
    box = axial(page).bounding_box()
    return box["x"] + x, box["y"] + y


def click(page, point_lps_mm):
    """Click a point of the slice that the axial pane shows."""
    page.mouse.click(*on_screen(page, point_lps_mm))


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def choose(page, *paths):
    """Pick a folder, or files, as the header's buttons do."""
    if paths[0].is_dir():
        page.locator("#folder").set_input_files(paths[0])
    else:
        page.locator("#files").set_input_files(paths)


def drop(page, *paths):
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        devtools.send("Input.dispatchDragEvent", {"type": kind, "x": 400, "y": 400, "data": data})


def type_point(page, point, frame=None, diameter=""):
    if not page.get_by_label("Point").is_visible():
        page.get_by_text("Type a position").click()
    if frame:
        page.get_by_role("combobox", name="Frame").select_option(label=frame)
    page.get_by_label("Point").fill(point if isinstance(point, str) else str(tuple(point)))
    page.get_by_label("Diameter, mm").fill(diameter)
    page.keyboard.press("Enter")


def tabs(page):
    return page.locator("#lesions button")


def wait_for_answers(page):
    expect(page.locator("#result .busy")).to_have_count(0)
    expect(page.locator("#lesions")).not_to_contain_text("waiting")


def downloaded(page, button):
    """The name and the path of the first file that a button downloads."""
    with page.expect_download() as download:
        press(page, button)
    return download.value.suggested_filename, Path(download.value.path())


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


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
