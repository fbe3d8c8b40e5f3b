"""Drives the viewer as a user does."""

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


def open_page(browser, url):
    page = browser.new_context(
        viewport={"width": 1500, "height": 950}, permissions=["clipboard-read", "clipboard-write"]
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
    return page.locator('[data-plane="axial"] canvas')


def wait_for_scan(page):
    expect(axial(page)).to_be_focused()


def on_screen(page, point_lps_mm):
    """Where the axial pane draws a point."""
    x, y = page.evaluate(
        "async (p) => (await import('./viewer/main.js')).panes[0].toScreen(p)", list(point_lps_mm)
    )
    box = axial(page).bounding_box()
    return box["x"] + x, box["y"] + y


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()
