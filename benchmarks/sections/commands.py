"""Start-up, memory, and the commands as whole processes."""

import compileall
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import psutil

import mvcnet
import mvcnet_client
import mvcnet_server
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet.tables import write_table
from mvcnet_server.demo.process import running_gateway

_LEAN = "import sys, pathlib; from benchmarks.lean import cut_views\nfor _ in range({}): cut_views(list(pathlib.Path(sys.argv[1]).iterdir()), {})"


def command(*arguments: object):
    return lambda: subprocess.run(
        [sys.executable, *map(str, arguments)], check=True, capture_output=True
    )


def compile_as_installed() -> None:
    """pip compiles a wheel. A checkout under PYTHONDONTWRITEBYTECODE would do so at every start."""
    for package in (mvcnet, mvcnet_client, mvcnet_server):
        compileall.compile_dir(package.__path__[0], quiet=1)


def run(folder: Path) -> None:
    compile_as_installed()
    scan, lesion = scan_and_lesion(folder)
    starts = []
    for _ in range(6):
        started = time.perf_counter()
        with running_gateway(folder) as gateway:
            httpx.get(f"{gateway.url}/readyz", verify=False).raise_for_status()
            starts.append(time.perf_counter() - started)
            memory = psutil.Process(gateway.process.pid).memory_info().rss
    print(
        f"Start to ready: {np.median(starts[1:]):.2f} s ({starts[0]:.2f} s with a new library); idle: {memory >> 20} MiB"
    )
    compare("Help", {"mvcnet --help": command("-m", "mvcnet", "--help")})

    place = [
        "--center-lps-mm",
        ",".join(map(str, lesion.center_lps_mm)),
        "--diameter-mm",
        lesion.diameter_mm,
    ]
    center = dict(zip(("x_mm", "y_mm", "z_mm"), lesion.center_lps_mm, strict=True))
    for number in range(20):
        (folder / f"scan{number}").symlink_to(scan)
    rows = [{"scan": f"scan{number}", **center, "lesion_id": number} for number in range(20)]
    write_table(table := folder / "lesions.csv", rows)
    with running_gateway(folder) as gateway:
        server = ["--server", gateway.url]
        for title, count, ours in (
            ("mvcnet diagnose", 1, ["-m", "mvcnet", "diagnose", scan, *place]),
            (
                "mvcnet batch, 20 scans",
                20,
                ["-m", "mvcnet", "batch", table, "-o", folder / "out.csv"],
            ),
        ):
            script = command("-c", _LEAN.format(count, lesion.center_lps_mm), scan)
            compare(
                title,
                {
                    "the lean script": script,
                    "in process": command(*ours),
                    "--server": command(*ours, *server),
                },
                3,
            )
        compare(
            "20 scans",
            {"mvcnet library import": command("-m", "mvcnet", "library", "import", table, *server)},
            1,
        )
