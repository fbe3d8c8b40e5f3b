"""Cuts the cubes of a data set's lesions, and writes their table."""

import sys
from collections import Counter
from pathlib import Path

from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.pipeline import LesionInScan, cut_many
from mvcnet.tables import TABLE_FILE, stored_side_mm, write_cube, write_table
from mvcnet_training.data.datasets import lidc, listed
from mvcnet_training.data.examples import MOST_INSPECTED, Example

_READERS = {
    "lidc": lidc.lidc,
    "luna16": listed.luna16,
    "lndb": listed.lndb,
    "tianchi": listed.tianchi,
    "table": listed.own_table,
}


def build_dataset(
    kind: str, annotations: Path, scans: Path | None, output: Path
) -> tuple[str, list[Example]]:
    """Cut a data set into cubes and a table. Returns a summary, and some lesions to inspect.

    A lesion that cannot be cut is listed in skipped.csv.
    """
    if (output / TABLE_FILE).exists():
        raise refusal(Code.INVALID_SETTINGS, f"{output / TABLE_FILE} exists. Name another folder.")
    scans = scans or (annotations if annotations.is_dir() else annotations.parent)
    entries = list(_READERS[kind](annotations, scans))
    rows: list[dict[str, object]] = []
    skipped: list[dict[str, object]] = []
    inspected: list[Example] = []
    counts: Counter[str] = Counter()
    wanted = [LesionInScan(entry.scan, entry.series_uid, entry.lesion) for entry in entries]
    for cuts in tqdm(cut_many(wanted, stored_side_mm), "Scans", disable=None, file=sys.stderr):
        for index, cut in cuts.items():
            entry = entries[index]
            counts[entry.patient] += 1
            name = entry.lesion.id or f"{entry.patient}-{counts[entry.patient]}"
            row: dict[str, object] = {"lesion_id": name, "patient_id": entry.patient}
            if isinstance(cut, MvcnetError):
                skipped.append(row | {"code": cut.code, "reason": cut.detail})
                continue
            rows.append(
                row | write_cube(cut.region, output, f"{len(rows) + 1:06d}") | dict(entry.columns)
            )
            if len(inspected) < MOST_INSPECTED:
                inspected.append(Example(name, entry.patient, cut.region.crop(50)))
    if not rows:
        reason = skipped[0]["reason"] if skipped else "None is listed for the scans that are there."
        raise refusal(Code.INVALID_TABLE, f"No lesion could be cut. {reason}")
    write_table(output / TABLE_FILE, rows)
    summary = f"Wrote {len(rows)} lesions to {output / TABLE_FILE}."
    if skipped:
        write_table(output / "skipped.csv", skipped)
        summary += f" {len(skipped)} more could not be cut: see {output / 'skipped.csv'}."
    return summary, inspected
