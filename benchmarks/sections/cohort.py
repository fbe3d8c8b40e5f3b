"""A table of many scans, with one worker and with two, beside an expert's script."""

import os
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.sections.commands import command, compile_as_installed
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet.printing import aligned
from mvcnet.tables import write_table

_LEAN = """
import csv, multiprocessing, pathlib, sys
from benchmarks.lean import cut_views

def cut(row):
    files = sorted((pathlib.Path(sys.argv[1]).parent / row["scan"]).iterdir())
    return cut_views(files, [float(row[f"{axis}_mm"]) for axis in "xyz"])

with open(sys.argv[1]) as table, multiprocessing.get_context("fork").Pool(2) as pool:
    pool.map(cut, csv.DictReader(table))
"""
_OURS = """
import sys, time, pyarrow.parquet
from mvcnet_client import Client

with Client.local(data_dir=sys.argv[3] + ".library") as client:
    started = time.perf_counter()
    results = client.diagnose_table(sys.argv[1], workers=int(sys.argv[2]))
    print(time.perf_counter() - started)
pyarrow.parquet.write_table(results, sys.argv[3])
"""


def run(folder: Path) -> None:
    compile_as_installed()
    scan, lesion = scan_and_lesion(folder)
    center = dict(zip(("x_mm", "y_mm", "z_mm"), lesion.center_lps_mm, strict=True))
    for number in range(1000):
        (folder / f"scan{number}").symlink_to(scan)
    print("Whole processes. Every scan is a link to one series, so it is read from the page cache.")
    for count in (10, 100, 1000):
        table = folder / f"{count}.csv"
        write_table(table, [{"scan": f"scan{number}", **center} for number in range(count)])
        lean = {"a lean script on two processes, no network": command("-c", _LEAN, table)}
        _measure(f"{count} series", table, folder, lean, is_long=count > 100)
    if data := os.environ.get("MVCNET_TEST_DATA"):
        _measure("928 real cubes", Path(data, "lidc-cubes", "nodules.csv"), folder, {}, True)


def _measure(title: str, table: Path, folder: Path, baselines: dict, is_long: bool) -> None:
    outputs = {workers: folder / f"results-{workers}.parquet" for workers in (1, 2)}
    contenders = {
        f"diagnose_table, workers={workers}": command("-c", _OURS, table, workers, output)
        for workers, output in outputs.items()
    } | baselines
    if is_long:
        _with_the_call_alone(title, contenders)
    else:
        compare(title, contenders, 3)
    alone, shared = map(pyarrow.parquet.read_table, outputs.values())
    assert alone == shared and alone["error"].null_count == len(alone)


def _with_the_call_alone(title: str, contenders: dict, rounds: int = 3) -> None:
    times: dict[str, list] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            started = time.perf_counter()
            printed = contender().stdout
            times[name].append([time.perf_counter() - started, *map(float, printed.split())])
    medians = {name: np.median(found, axis=0) for name, found in times.items()}
    yardsticks = next(iter(medians.values()))
    rows = [["", "The process", "The call alone, with its workers' start"]]
    for name, seconds in medians.items():
        pairs = zip(seconds, yardsticks, strict=False)
        rows.append([f"  {name}", *(f"{own:.1f} s, {first / own:.2f}x" for own, first in pairs)])
    print(f"{title}, medians of {rounds}\n{aligned(rows)}", flush=True)
