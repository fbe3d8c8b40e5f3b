"""The data sets that list their lesions in a table: LUNA16, LNDb, TianChi and a user's own."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from mvcnet.marks import row_lesion
from mvcnet.tables import (
    PLACE_COLUMNS,
    Row,
    lesion_of,
    path_in,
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
_LNDB_CENTER = {axis: f"{axis}_lps_mm" for axis in "xyz"}
_LNDB_SIZES = ("diameq_rad", "volume")


def own_table(table: Path, scans: Path) -> Iterator[Entry]:
    """List the lesions of a user's own table, and keep its other columns as they are written."""
    for row in read_lesion_table(table, also_required=("patient_id",)):
        others = [name for name in row.headers if name not in (*PLACE_COLUMNS, "patient_id")]
        kept = {row.headers[name]: row.cells.get(name) for name in others}
        if "mask" in row.cells:  # the new table lies in another folder
            kept[row.headers["mask"]] = str(path_in(row, "mask", scans).absolute())
        entry = Entry(row.text("patient_id"), *scan_of(row, scans), row_lesion(row, scans), kept)
        yield replace(entry, names_source=bool(row.cells.keys() & {"series_uid", "scan_hash"}))


def luna16(table: Path, scans: Path) -> Iterator[Entry]:
    """List LUNA16's nodules. They have no labels or patient ids, and a sphere's diameter."""
    for row in read_lesion_table(table, also_required=("series_uid", "diameter_mm")):
        uid = row.text("series_uid")
        columns = {"series_uid": uid, "sphere_diameter_mm": row.number("diameter_mm")}
        yield Entry(uid, *scan_of(row, scans), lesion_of(row), columns)


def tianchi(table: Path, scans: Path) -> Iterator[Entry]:
    """List TianChi's lesions, each with its class and the longest side of its box."""
    sides = ("diameterx", "diametery", "diameterz")
    for row in read_lesion_table(table, also_required=("series_uid", "label", *sides)):
        label = _TIANCHI_CLASSES.get(row.integer("label"))
        if label is None:
            raise row.error(f"label must be one of {', '.join(map(str, _TIANCHI_CLASSES))}.")
        lesion = lesion_of(row, max(map(row.number, sides)))
        yield Entry(row.text("series_uid"), *scan_of(row, scans), lesion, {"label": label})


def lndb(table: Path, scans: Path) -> Iterator[Entry]:
    """List LNDb's nodules. Only `allNods.csv` has their malignancy, with 0 for unrated."""
    for row in read_table(table, ("lndbid", "nodule", "x_lps_mm", _LNDB_SIZES), _LNDB_CENTER):
        if "x_lps_mm" not in row.cells or not _is_lndb_nodule(row):
            continue
        if "diameq_rad" in row.cells:
            diameter_mm = row.number("diameq_rad")
        else:
            diameter_mm = math.cbrt(6 * row.number("volume") / math.pi)
        name = f"LNDb-{row.integer('lndbid'):04d}"
        scan = scan_of(replace(row, cells={"series_uid": name}), scans)
        rating = row.number("malignancy") if "malignancy" in row.cells else 0
        columns = rated(rating) if rating else {}
        yield Entry(name, *scan, lesion_of(row, round(diameter_mm, 2)), columns)


def _is_lndb_nodule(row: Row) -> bool:
    """The cell has a vote for each reader, such as "1,1,0". One vote gives a finding ratings."""
    votes = {vote.strip() for vote in row.text("nodule").split(",")}
    if not votes <= {"0", "1"}:
        raise row.error("Nodule must hold a 0 or a 1 for each reader, joined by commas.")
    return "1" in votes
