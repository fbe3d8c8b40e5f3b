"""The viewer in Chromium: from a key press to the next slice, and from a click to its result."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.setting import scan_and_lesions
from mvcnet.schema import Lesion
from mvcnet_server.demo.process import running_gateway
from tests.support.services import chromium
from tests.support.viewer import (
    axial,
    click,
    open_page,
    press,
    type_point,
    wait_for_answers,
    wait_for_scan,
)

_NEXT_SLICE = """(canvas, key) => new Promise((done) => {
  const started = performance.now();
  const before = canvas.dataset.slice;
  const drawn = new MutationObserver(() => {
    if (canvas.dataset.slice === before) return;
    drawn.disconnect();
    done(performance.now() - started);
  });
  drawn.observe(canvas, { attributeFilter: ["data-slice"] });
  canvas.dispatchEvent(new KeyboardEvent("keydown", { key }));
})"""
# It ends with the frame that follows the result, in which the outline is painted too.
_WATCH_A_CLICK = """() => { window.clickTime = new Promise((done) => {
  document.addEventListener("pointerup", ({ timeStamp }) => {
    const shown = new MutationObserver(() => {
      if (!document.querySelector("#result .verdict")) return;
      shown.disconnect();
      requestAnimationFrame(() => done(performance.now() - timeStamp));
    });
    shown.observe(document.body, { childList: true, subtree: true });
  }, { once: true, capture: true });
}); }"""


def run(folder: Path) -> None:
    scan, lesions = scan_and_lesions(folder)
    with running_gateway(folder) as gateway, chromium() as browser:
        page, started = open_page(browser, gateway.url), time.perf_counter()
        page.locator("#folder").set_input_files(scan)
        wait_for_scan(page)
        print(f"From choosing the folder to three panes: {time.perf_counter() - started:.1f} s")
        for title, key, presses, pause in (
            ("A jump to an unseen slice", "PageDown", 4, 0.1),
            ("The next slice, ten a second", "ArrowUp", 30, 0.1),
            ("The next slice, with no pause", "ArrowUp", 30, 0),
        ):
            times = []
            for _ in range(presses):
                times.append(axial(page).evaluate(_NEXT_SLICE, key))
                time.sleep(pause)
            print(f"{title}: median {np.median(times):.0f} ms, worst {max(times):.0f} ms")
        for lesion in lesions:
            times = list(_clicks(page, lesion))
            print(
                f"A click in {lesion.diameter_mm:g} mm to its result: median {np.median(times):.0f} ms, worst {max(times):.0f} ms"
            )


def _clicks(page: Any, lesion: Lesion) -> Iterator[float]:
    type_point(page, lesion.center_lps_mm)  # which brings its slice on show
    for _ in range(10):
        wait_for_answers(page)
        press(page, "Remove")
        page.evaluate(_WATCH_A_CLICK)
        time.sleep(0.5)
        click(page, lesion.center_lps_mm)
        yield page.evaluate("window.clickTime")
    press(page, "Remove")
