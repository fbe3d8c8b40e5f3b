"""Reading and writing tables, and the lesion table among them."""

from mvcnet.tables.cubes import TABLE_FILE, stored_side_mm, write_cube
from mvcnet.tables.lesion_table import (
    ALIASES,
    PLACE_COLUMNS,
    group_by_scan,
    has_center,
    lesion_of,
    lesion_rows,
    lesion_with,
    parse_lesion_table,
    path_in,
    read_lesion_table,
    scan_of,
    with_table_series,
)
from mvcnet.tables.reading import is_packed_table, read_table
from mvcnet.tables.row import Row
from mvcnet.tables.sheets import decoded
from mvcnet.tables.writing import write_table

__all__ = [
    "ALIASES",
    "PLACE_COLUMNS",
    "TABLE_FILE",
    "Row",
    "decoded",
    "group_by_scan",
    "has_center",
    "is_packed_table",
    "lesion_of",
    "lesion_rows",
    "lesion_with",
    "parse_lesion_table",
    "path_in",
    "read_lesion_table",
    "read_table",
    "scan_of",
    "stored_side_mm",
    "with_table_series",
    "write_cube",
    "write_table",
]
