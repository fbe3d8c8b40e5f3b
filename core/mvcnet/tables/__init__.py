"""Reading and writing tables, and the lesion table among them."""

from mvcnet.tables.cubes import TABLE_FILE, stored_side_mm, write_cube
from mvcnet.tables.lesion_table import (
    ALIASES,
    CENTER_COLUMNS,
    PLACE_COLUMNS,
    group_by_scan,
    lesion_of,
    read_lesion_table,
    scan_of,
    with_table_series,
)
from mvcnet.tables.text import Row, decoded, parse_table, read_table, write_table

__all__ = [
    "ALIASES",
    "CENTER_COLUMNS",
    "PLACE_COLUMNS",
    "TABLE_FILE",
    "Row",
    "decoded",
    "group_by_scan",
    "lesion_of",
    "parse_table",
    "read_lesion_table",
    "read_table",
    "scan_of",
    "stored_side_mm",
    "with_table_series",
    "write_cube",
    "write_table",
]
