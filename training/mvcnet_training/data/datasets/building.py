"""Cuts the cubes of a data set's lesions, and writes their table."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, Grid, Region
from mvcnet.pipeline import LesionInScan, cut_many
from mvcnet.printing import counted
from mvcnet.saving import Output
from mvcnet.tables import TABLE_FILE, stored_side_mm, write_table
from mvcnet.tables.cubes import CUBES_FOLDER, write_cube_into
from mvcnet_training.data.datasets import lidc, listed
from mvcnet_training.data.datasets.entry import Entry
from mvcnet_training.data.examples import MOST_INSPECTED, Example

type _Cells = dict[str, object]

_READERS = {
    "lidc": lidc.lidc,
    "luna16": listed.luna16,
    "lndb": listed.lndb,
    "tianchi": listed.tianchi,
    "table": listed.own_table,
}


def build_dataset(
    kind: str, annotations: Path, scans: Path | None, output_named: Callable[[str], Output]
) -> tuple[str, list[Example]]:
    """Cut a data set into cubes and a table. Returns a summary, and some lesions to inspect.

    A lesion that cannot be cut is listed in skipped.csv.
    """
    table, cubes, failures = map(output_named, (TABLE_FILE, CUBES_FOLDER, "skipped.csv"))
    scans = scans or (annotations if annotations.is_dir() else annotations.parent)
    entries = list(_READERS[kind](annotations, scans))
    replace(cubes, inputs=[annotations, *{entry.scan for entry in entries}]).check()
    with table.file() as partial, cubes.folder() as draft:
        rows, skipped, inspected = _cut_into(draft, entries)
        write_table(partial, rows)
    summary = f"Wrote {counted(len(rows), 'lesion')} to {table.path}."
    if skipped:
        with failures.file() as partial:
            write_table(partial, skipped)
        summary += f" {len(skipped)} more could not be cut: see {failures.path}."
    else:  # an earlier run's list no longer holds
        failures.path.unlink(missing_ok=True)
    return summary, inspected


def _cut_into(
    folder: Path, entries: Sequence[Entry]
) -> tuple[list[_Cells], list[_Cells], list[Example]]:
    """Write the cubes. Returns their rows, the rows of the failures, and the first lesions."""
    rows: list[_Cells] = []
    skipped: list[_Cells] = []
    inspected: list[Example] = []
    counts: Counter[str] = Counter()
    wanted = [LesionInScan(entry.scan, entry.series_uid, entry.lesion) for entry in entries]
    for cuts in tqdm(cut_many(wanted, stored_side_mm), "Scans", disable=None, file=sys.stderr):
        for index, cut in cuts.items():
            entry = entries[index]
            counts[entry.patient] += 1
            name = entry.lesion.id or f"{entry.patient}-{counts[entry.patient]}"
            row: _Cells = {"lesion_id": name, "patient_id": entry.patient}
            if isinstance(cut, MvcnetError):
                skipped.append(row | {"code": cut.code, "reason": cut.detail})
                continue
            row |= write_cube_into(cut.region, folder, f"{len(rows) + 1:06d}") | dict(entry.columns)
            # Two cubes of one scan must be known as such.
            if not (entry.names_source or row.get("series_uid")):
                row["scan_hash"] = cut.region.scan_hash.hex()
            rows.append(row)
            if entry.mask:
                rows[-1]["mask"] = _write_mask(
                    *entry.mask, cut.region, folder, f"{len(rows):06d}-mask"
                )
            if len(inspected) < MOST_INSPECTED:
                inspected.append(Example(name, entry.patient, cut.region.crop(50)))
    if not rows:
        reason = skipped[0]["reason"] if skipped else "None is listed for the scans that are there."
        raise refusal(Code.INVALID_TABLE, f"No lesion could be cut. {reason}")
    return rows, skipped, inspected


def _write_mask(grid: Grid, shares: Array, lesion: Region, folder: Path, name: str) -> object:
    """Write shares as whole numbers up to 255, and return the cell that names the file."""
    mask = replace(lesion, voxels_hu=255 * shares, grid=grid)
    return write_cube_into(mask, folder, name)["scan"]
