"""The viewer in Chromium: from a key press to the next slice on the canvas."""

import time
from pathlib import Path

import numpy as np

from benchmarks.setting import scan_and_lesion
from mvcnet_server.demo.process import running_gateway
from tests.support.services import chromium
from tests.support.viewer import axial, open_page, wait_for_scan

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


def run(folder: Path) -> None:
    scan, _ = scan_and_lesion(folder)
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
