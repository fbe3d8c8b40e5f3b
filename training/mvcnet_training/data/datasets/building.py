"""Cuts the cubes of a data set's lesions, and writes their table."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.scan import open_scan
from mvcnet.tables import TABLE_FILE, stored_side_mm, write_cube, write_table
from mvcnet_training.data.datasets import lidc, listed
from mvcnet_training.data.datasets.entry import Entry
from mvcnet_training.data.examples import Example
from mvcnet_training.inspection import MOST_INSPECTED, inspect_points

_READERS = {
    "lidc": lidc.lidc,
    "luna16": listed.luna16,
    "lndb": listed.lndb,
    "tianchi": listed.tianchi,
    "table": listed.own_table,
}


def build_dataset(kind: str, annotations: Path, scans: Path | None, output: Path) -> str:
    """Returns a summary. A lesion that cannot be cut is listed in skipped.csv."""
    if (output / TABLE_FILE).exists():
        raise refusal(Code.INVALID_SETTINGS, f"{output / TABLE_FILE} exists. Name another folder.")
    scans = scans or (annotations if annotations.is_dir() else annotations.parent)
    by_scan = defaultdict(list)
    for entry in _READERS[kind](annotations, scans):
        by_scan[entry.scan, entry.series_uid].append(entry)
    rows: list[dict[str, object]] = []
    skipped: list[dict[str, object]] = []
    inspected: list[Example] = []
    counts: Counter[str] = Counter()
    for entries in tqdm(by_scan.values(), "Cutting", disable=None, file=sys.stderr):
        for entry, region in _regions(entries):
            counts[entry.patient] += 1
            name = entry.lesion.id or f"{entry.patient}-{counts[entry.patient]}"
            row: dict[str, object] = {"lesion_id": name, "patient_id": entry.patient}
            if isinstance(region, MvcnetError):
                skipped.append(row | {"code": region.code, "reason": region.detail})
                continue
            rows.append(
                row | write_cube(region, output, f"{len(rows) + 1:06d}") | dict(entry.columns)
            )
            if len(inspected) < MOST_INSPECTED:
                inspected.append(Example(name, entry.patient, region.crop(50)))
    if not rows:
        reason = skipped[0]["reason"] if skipped else "None is listed for the scans that are there."
        raise refusal(Code.INVALID_TABLE, f"No lesion could be cut. {reason}")
    write_table(output / TABLE_FILE, rows)
    summary = f"Wrote {len(rows)} lesions to {output / TABLE_FILE}."
    if skipped:
        write_table(output / "skipped.csv", skipped)
        summary += f" {len(skipped)} more could not be cut: see {output / 'skipped.csv'}."
    return f"{summary}\n{inspect_points(inspected, output)}"


def _regions(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Region | MvcnetError]]:
    try:
        with open_scan(entries[0].scan, entries[0].series_uid) as scan:
            found = scan.cut_each([entry.lesion for entry in entries], stored_side_mm)
    except MvcnetError as error:
        found = [error] * len(entries)
    for entry, cut in zip(entries, found, strict=True):
        yield entry, cut if isinstance(cut, MvcnetError) else cut[1]
