"""The lesion table: a row names a scan, and a centre and a diameter in it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from mvcnet.errors import MvcnetError
from mvcnet.geometry import SCAN_HASH_BYTES, Region, hash_scan
from mvcnet.scan.volume.scan import VOLUME_SUFFIXES
from mvcnet.schema import Lesion
from mvcnet.tables.text import Row, read_table

ALIASES = {
    "id": "lesion_id",
    "patient": "patient_id",
    "image": "scan",
    "path": "scan",
    "seriesuid": "series_uid",
    **{f"{axis}_mm": f"{axis}_lps_mm" for axis in "xyz"},
    **{f"coord{axis}": f"{axis}_lps_mm" for axis in "xyz"},
}
_FRAMES = {
    "center_lps_mm": ("x_lps_mm", "y_lps_mm", "z_lps_mm"),
    "center_ras_mm": ("x_ras_mm", "y_ras_mm", "z_ras_mm"),
    "center_pixel": ("column", "row"),
    "center_voxel": ("i", "j", "k"),
}
CENTER_COLUMNS = ("x_lps_mm", "x_ras_mm", "column", "i")  # each frame's first
PLACE_COLUMNS = (
    *("lesion_id", "scan", "diameter_mm", "instance_number", "sop_instance_uid", "frame_number"),
    *(column for columns in _FRAMES.values() for column in columns),
)


def read_lesion_table(path: Path, also_required: Iterable[str] = ()) -> list[Row]:
    """Read a lesion table's rows, with their columns under the canonical names."""
    return read_table(path, ("diameter_mm", CENTER_COLUMNS, *also_required), ALIASES)


def lesion_of(row: Row, diameter_mm: float | None = None) -> Lesion:
    """Turn a row into its lesion. `diameter_mm` serves a row that has none."""
    fields: dict[str, Any] = {
        name: [row.number(column) for column in columns]
        for name, columns in _FRAMES.items()
        if sum(column in row.cells for column in columns) >= 2
    }
    if len(fields) != 1:
        frames = " or ".join(",".join(columns) for columns in _FRAMES.values())
        raise row.error(f"give the centre in exactly one frame, as the columns {frames}.")
    if "center_pixel" in fields:
        fields["sop_instance_uid"] = row.cells.get("sop_instance_uid")
        for name in {"instance_number", "frame_number"} & row.cells.keys():
            fields[name] = row.integer(name)
    if "diameter_mm" in row.cells or diameter_mm is None:
        diameter_mm = row.number("diameter_mm")
    try:
        return Lesion(id=row.cells.get("lesion_id"), diameter_mm=diameter_mm, **fields)
    except MvcnetError as error:
        raise row.error(error.detail) from None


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
        path = folder / Path(row.text("scan").replace("\\", "/")).expanduser()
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
