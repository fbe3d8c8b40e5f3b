"""A caller's table of lesions, wherever it came from, with the columns that are the caller's."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mvcnet.errors import Code, refusal
from mvcnet.tables import Row, lesion_rows, parse_lesion_table
from mvcnet.tables.frames import as_arrow
from mvcnet.tables.lesion_table import SCAN_OR_SERIES
from mvcnet.tables.reading import is_parquet
from mvcnet.tables.sheets import parquet_table


@dataclass(frozen=True)
class Cohort:
    """The rows to diagnose, the folder from which their paths count, and the table as it came."""

    rows: Sequence[Row]
    folder: Path
    # Arrow arrays where the table had types, and lists of text for CSV and Excel.
    own_columns: Sequence[tuple[str, Any]]
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)  # of the Arrow schema


def read_cohort(table: Any, scans: str | os.PathLike[str] | None = None) -> Cohort:
    """Read a table from a file or from memory.

    Its paths count from `scans`; or else from the file's folder, or from the working directory.
    """
    if not isinstance(scans, str | os.PathLike | None):
        raise refusal(Code.INVALID_REQUEST, "scans is the path of the folder that holds the scans.")
    folder = None if scans is None else Path(scans).expanduser()
    if not isinstance(table, str | os.PathLike):
        return _typed_cohort(as_arrow(table), "The table", folder or Path())
    path = Path(table).expanduser()
    try:
        data = path.read_bytes()
    except OSError as error:
        detail = f"{str(path)!r} cannot be read: {error.strerror}."
        raise refusal(Code.INVALID_TABLE, detail) from error
    if is_parquet(data):
        return _typed_cohort(parquet_table(data, path.name), path.name, folder or path.parent)
    rows = parse_lesion_table(data, path.name, [SCAN_OR_SERIES])
    return Cohort(rows, folder or path.parent, _text_columns(rows))


def _typed_cohort(table: Any, name: str, folder: Path) -> Cohort:
    columns = list(zip(table.column_names, table.columns, strict=True))
    return Cohort(lesion_rows(table, name), folder, columns, table.schema.metadata or {})


def _text_columns(rows: Sequence[Row]) -> list[tuple[str, list[str | None]]]:
    def texts(cells: list[str | None]) -> list[str | None]:
        return [cell and str(cell) for cell in cells]

    named = [
        (header, texts([row.cells.get(name) for row in rows]))
        for name, header in rows[0].headers.items()
    ]
    numbers = sorted({number for row in rows for number in row.unnamed})
    return named + [(f"unnamed_{n}", texts([row.unnamed.get(n) for row in rows])) for n in numbers]
