"""The lesion table: a row names a scan, and a lesion's place in it."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import SCAN_HASH_BYTES, Region, hash_scan
from mvcnet.scan.volume import VOLUME_SUFFIXES
from mvcnet.schema import Lesion
from mvcnet.tables.columns import Columns, Required
from mvcnet.tables.reading import parse_table, rows_of
from mvcnet.tables.row import Row
from mvcnet.tables.sheets import arrow_lines

ALIASES = {
    "id": "lesion_id",
    "patient": "patient_id",
    "image": "scan",
    "path": "scan",
    "seriesuid": "series_uid",
    **{f"{axis}_mm": f"{axis}_lps_mm" for axis in "xyz"},
    **{f"coord{axis}": f"{axis}_lps_mm" for axis in "xyz"},
}
# FMCIB's, LUNA25's and DICOM's names. LUNA25's LesionID starts again at each patient.
_FALLBACKS = {
    "image_path": "scan",
    "mask_path": "mask",
    "seriesinstanceuid": "series_uid",
    "series_instance_uid": "series_uid",
    "patientid": "patient_id",
    "annotationid": "lesion_id",
    "lesionid": "lesion_id",
}
_FRAMES = {
    "center_lps_mm": ("x_lps_mm", "y_lps_mm", "z_lps_mm"),
    "center_ras_mm": ("x_ras_mm", "y_ras_mm", "z_ras_mm"),
    "center_pixel": ("column", "row"),
    "center_voxel": ("i", "j", "k"),
}
_COORDINATES = tuple(column for columns in _FRAMES.values() for column in columns)
_IMAGE_NAMES = ("instance_number", "sop_instance_uid", "frame_number")
_CENTER_OR_MASK = (*(columns[0] for columns in _FRAMES.values()), "mask")
_NAME_THE_FRAME = (
    "A centre's columns name its frame: x_mm,y_mm,z_mm in DICOM's and ITK's LPS, "
    "x_ras_mm,y_ras_mm,z_ras_mm as in 3D Slicer and nibabel, or i,j,k for a volume's index."
)
SCAN_OR_SERIES = ("scan", "series_uid")
# As R, spreadsheets, Python, databases, SAS and people write an empty cell.
_NOT_GIVEN = ("NA", "N/A", "#N/A", "<NA>", "NONE", "NULL", "\\N", ".", "-")
PLACE_COLUMNS = ("lesion_id", "scan", "diameter_mm", *_IMAGE_NAMES, *_COORDINATES)
# A table of results says again, under these names, what its rows were understood to give.
RESTATED_COLUMNS = (
    "lesion_id", "patient_id", "scan", "series_uid", "x_mm", "y_mm", "z_mm", "diameter_mm"
)  # fmt: skip
_OF_RESULTS = (*RESTATED_COLUMNS, "model_fingerprint")
_READ_COLUMNS = {
    *PLACE_COLUMNS, *_OF_RESULTS, "label", "mask", "mask_label", "scan_hash"
}  # fmt: skip


def _lesion_columns(also_required: Required) -> Columns:
    numeric = (*_COORDINATES, "diameter_mm")
    return Columns(
        (_CENTER_OR_MASK, *also_required),
        ALIASES,
        _FALLBACKS,
        numeric,
        _OF_RESULTS,
        _NAME_THE_FRAME,
    )


def read_lesion_table(path: Path, also_required: Required = ()) -> list[Row]:
    """Read a lesion table's rows, with their columns under the canonical names."""
    return parse_lesion_table(path.read_bytes(), path.name, (SCAN_OR_SERIES, *also_required))


def parse_lesion_table(data: bytes, name: str, also_required: Required = ()) -> list[Row]:
    """Read a lesion table from its bytes. It need not name a scan."""
    rows = parse_table(data, name, _lesion_columns(also_required))
    _check_whole_center(rows[0].headers, name)
    return rows


def lesion_rows(table: Any, name: str = "The table") -> list[Row]:
    """Read a pyarrow Table as a lesion table: a Row for each of its rows, even an empty one.

    The caller's own columns may hold anything, and are left out.
    """
    columns = _lesion_columns([SCAN_OR_SERIES])
    names = columns.names_of(header.strip() for header in table.column_names)
    read = table.select([index for index, column in enumerate(names) if column in _READ_COLUMNS])
    rows = rows_of(arrow_lines(read, name), name, columns, every_line=True)
    _check_whole_center(names, name)
    return rows


def _check_whole_center(names: Collection[str], name: str) -> None:
    """Refuse a header that has only a part of a centre, once and not for each row."""
    present = set(names)
    lacks = []
    for frame, columns in _FRAMES.items():
        if present.isdisjoint(columns):
            continue
        lacks.append([column for column in columns if column not in present])
        if frame == "center_pixel" and present.isdisjoint(_IMAGE_NAMES):
            lacks[-1].append("instance_number or sop_instance_uid")
    if "mask" in present or not all(lacks):
        return
    fewest: list[str] = min(lacks, key=len)
    missing = ", and none named ".join(fewest)
    raise refusal(Code.INVALID_TABLE, f"{name} has no column named {missing}.")


def has_center(row: Row) -> bool:
    """Tell whether a row gives a centre of its own."""
    return bool(_frames_in(row))


def _frames_in(row: Row) -> list[str]:
    """One cell alone is no centre, since users have columns of their own called `row` or `i`."""
    filled = row.cells.keys()
    frames = [frame for frame, columns in _FRAMES.items() if len(filled & set(columns)) >= 2]
    # A table of results has the centre in LPS beside the one that it was given.
    return frames[:1] if "model_fingerprint" in filled else frames


def lesion_of(row: Row, diameter_mm: float | None = None) -> Lesion:
    """Turn a row that has a centre into its lesion. `diameter_mm` serves a row that has none."""
    frames = _frames_in(row)
    if len(frames) != 1:
        own = [names for names in _FRAMES.values() if row.headers.keys() >= set(names)]
        choices = (",".join(map(row.header_of, names)) for names in own or _FRAMES.values())
        raise row.error(
            f"give the centre in exactly one frame, as the columns {' or '.join(choices)}."
        )
    fields: dict[str, Any] = {frames[0]: [row.number(column) for column in _FRAMES[frames[0]]]}
    if "center_pixel" in fields:
        fields["sop_instance_uid"] = row.cells.get("sop_instance_uid")
        for name in {"instance_number", "frame_number"} & row.cells.keys():
            fields[name] = row.integer(name)
    return lesion_with(row, diameter_mm, **fields)


def lesion_with(row: Row, diameter_mm: float | None, **center: Any) -> Lesion:
    """Make a lesion of a row's id and diameter and of a given centre."""
    if row.cells.get("diameter_mm", "NA").upper() not in _NOT_GIVEN:
        diameter_mm = row.number("diameter_mm")
    try:
        return Lesion(id=row.cells.get("lesion_id"), diameter_mm=diameter_mm, **center)
    except MvcnetError as error:
        raise row.error(error.detail) from None


def path_in(row: Row, column: str, folder: Path) -> Path:
    """Find the file that a cell names, from the table's folder. Windows' slashes are read too."""
    text = row.text(column).replace("\\", "/")
    if "\0" in text:
        raise row.error(f"{column} is not a path.")
    return folder / os.path.expanduser(text)


def group_by_scan(rows: Iterable[Row]) -> list[list[int]]:
    """Group the indexes of the rows by scan, so that each scan is opened once."""
    groups = defaultdict(list)
    for index, row in enumerate(rows):
        groups[row.cells.get("scan"), row.cells.get("series_uid")].append(index)
    return list(groups.values())


def scan_of(row: Row, folder: Path) -> tuple[Path, str | None]:
    """Find a row's scan, and the series in it. With no `scan`, `series_uid` is its name."""
    series_uid = row.cells.get("series_uid")
    if "scan" in row.cells or series_uid is None:
        path = path_in(row, "scan", folder)
        return path, None if path.name.lower().endswith(VOLUME_SUFFIXES) else series_uid
    # LUNA16 keeps its scans in the folders subset0 to subset9.
    for parent in (folder, *folder.glob("subset*")):
        for suffix in ("", ".zip", *VOLUME_SUFFIXES):
            path = parent / (series_uid + suffix)
            if path.exists():
                return path, None
    return folder / series_uid, None


def with_table_series(region: Region, row: Row) -> Region:
    """Tie a Region to the scan that its row names, since a cube does not know its source."""
    if re.fullmatch(f"[0-9a-f]{{{2 * SCAN_HASH_BYTES}}}", row.cells.get("scan_hash", "")):
        return replace(region, scan_hash=bytes.fromhex(row.cells["scan_hash"]))
    if "series_uid" in row.cells:
        return replace(region, scan_hash=hash_scan(row.cells["series_uid"]))
    return region
