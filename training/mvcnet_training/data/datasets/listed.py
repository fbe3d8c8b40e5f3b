"""The data sets that list their lesions in CSV: LUNA16, LNDb, TianChi and a user's own."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mvcnet.tables import (
    ALIASES,
    PLACE_COLUMNS,
    Row,
    lesion_of,
    read_lesion_table,
    read_table,
    scan_of,
)
from mvcnet_training.data.datasets.entry import Entry, rated

_TIANCHI_CLASSES = {
    1: "nodule",
    5: "streak_shadow",
    31: "arteriosclerosis_or_calcification",
    32: "lymph_node_calcification",
}
_LNDB_ALIASES = {axis: f"{axis}_lps_mm" for axis in "xyz"}


def own_table(table: Path, scans: Path) -> Iterator[Entry]:
    """List the lesions of a user's own table, and keep its other columns."""
    for row in read_lesion_table(table, also_required=("patient_id",)):
        kept = {k: row.value(k) for k in row.cells if k not in (*PLACE_COLUMNS, "patient_id")}
        yield Entry(row.text("patient_id"), *scan_of(row, scans), lesion_of(row), kept)


def luna16(table: Path, scans: Path) -> Iterator[Entry]:
    """List LUNA16's nodules. They have no labels or patient ids, and a sphere's diameter."""
    for row in read_lesion_table(table, also_required=("series_uid",)):
        uid = row.text("series_uid")
        columns = {"series_uid": uid, "sphere_diameter_mm": row.number("diameter_mm")}
        yield Entry(uid, *scan_of(row, scans), lesion_of(row), columns)


def tianchi(table: Path, scans: Path) -> Iterator[Entry]:
    """List TianChi's lesions, each with its class and the longest side of its box."""
    sides = ("diameterx", "diametery", "diameterz")
    for row in read_table(table, ("series_uid", "label", *sides), ALIASES):
        label = _TIANCHI_CLASSES.get(row.integer("label"))
        if label is None:
            raise row.error(f"label must be one of {', '.join(map(str, _TIANCHI_CLASSES))}.")
        lesion = lesion_of(_with_cells(row, diameter_mm=str(max(map(row.number, sides)))))
        yield Entry(row.text("series_uid"), *scan_of(row, scans), lesion, {"label": label})


def lndb(table: Path, scans: Path) -> Iterator[Entry]:
    """List LNDb's nodules. Only `allNods.csv` has their malignancy, with 0 for unrated."""
    for row in read_table(table, ("lndbid", "nodule", "x_lps_mm"), _LNDB_ALIASES):
        if "x_lps_mm" not in row.cells or not row.number("nodule"):
            continue
        if "diameq_rad" in row.cells:
            diameter_mm = row.number("diameq_rad")
        else:
            diameter_mm = (6 * row.number("volume") / math.pi) ** (1 / 3)
        name = f"LNDb-{row.integer('lndbid'):04d}"
        row = _with_cells(row, series_uid=name, diameter_mm=f"{diameter_mm:.2f}")
        rating = row.number("malignancy") if "malignancy" in row.cells else 0
        yield Entry(name, *scan_of(row, scans), lesion_of(row), rated(rating) if rating else {})


def _with_cells(row: Row, **cells: str) -> Row:
    return replace(row, cells={**row.cells, **cells})
