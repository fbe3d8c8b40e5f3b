"""Finds the header and the rows in a table as people and spreadsheets save it."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.tables import sheets
from mvcnet.tables.columns import Columns, Required
from mvcnet.tables.row import Row, decimal_marks_in
from mvcnet.tables.sheets import Line

_MOST_LINES_TO_HEADER = 50
_MAX_HEADER_CHARACTERS = 100_000
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average", "median")
_EXCEL_START, _OLD_EXCEL_START, _PARQUET_START = b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1"


def read_table(
    path: Path, required: Required, aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """Read the rows below the first line that names all the `required` columns."""
    return parse_table(path.read_bytes(), path.name, Columns(required, aliases or {}))


def is_packed_table(data: bytes) -> bool:
    """Tell whether a file begins as Excel's and Parquet's do, and so is no text."""
    return data.startswith((_EXCEL_START, _OLD_EXCEL_START, _PARQUET_START))


def is_parquet(data: bytes) -> bool:
    """Tell whether a file begins as Parquet does."""
    return data.startswith(_PARQUET_START)


def parse_table(data: bytes, name: str, columns: Columns) -> list[Row]:
    """Read the rows of a CSV, .xlsx or Parquet file from its bytes."""
    if data.startswith(_OLD_EXCEL_START):
        raise refusal(
            Code.INVALID_TABLE,
            f"{name} is an old .xls workbook, or has a password. Save it as plain .xlsx.",
        )
    if data.startswith(_EXCEL_START):
        return rows_of(
            _the_one_sheet(sheets.excel_sheets(data, name), name, columns), name, columns
        )
    if is_parquet(data):
        return rows_of(sheets.arrow_lines(sheets.parquet_table(data, name), name), name, columns)
    lines = _from_csv_header(sheets.decoded(data, name), name, columns)
    _check_no_split_cells(lines)
    return rows_of(lines, name, columns)


def _check_no_split_cells(lines: Sequence[Line]) -> None:
    """A comma within a cell pushes the later ones along, though never into a first column."""
    header = lines[0].cells
    first_named = next((index for index, cell in enumerate(header) if cell), 0)
    unnamed = [index for index, cell in enumerate(header) if index > first_named and not cell]
    for place, cells in lines[1:]:
        if any(cells[len(header) :]):
            raise refusal(
                Code.INVALID_TABLE,
                f"{place}: more cells than the header has; quote cells that hold commas.",
            )
        filled = [index for index in unnamed if index < len(cells) and cells[index]]
        if filled:
            raise refusal(
                Code.INVALID_TABLE,
                f"{place}: column {filled[0] + 1} is filled, and has no header. Give it a name, "
                "or quote cells that hold commas.",
            )


def rows_of(
    lines: Sequence[Line], name: str, columns: Columns, every_line: bool = False
) -> list[Row]:
    """Turn lines, of which the first is the header, into rows.

    Blank lines, repeated headers and totals are left out, unless `every_line` is to have its row.
    """
    header = lines[0].cells
    if columns.missing_from(header):
        raise _no_header([header], name, columns)
    names = columns.names_of(header)
    repeated = [column for column, count in Counter(names).items() if column and count > 1]
    if repeated:
        raise refusal(
            Code.INVALID_TABLE, f"{name} has several columns for {min(repeated)}. Keep one of them."
        )
    rows = []
    headers = {column: text for column, text in zip(names, header, strict=True) if column}
    marks: dict[str, set[str]] = {}  # known once all the rows are
    for place, cells in lines[1:]:
        filled = [(at, names[at] if at < len(names) else "", c) for at, c in enumerate(cells) if c]
        record = {column: cell for _, column, cell in filled if column}
        unnamed = {at + 1: cell for at, column, cell in filled if not column}
        # Files that were joined repeat the header.
        if every_line or (record and columns.names_of(cells) != names):
            rows.append(Row(record, place, marks, headers, unnamed))
    while rows and not every_line and _is_summary(rows[-1].cells):
        rows.pop()
    if not rows and not every_line:
        raise refusal(Code.INVALID_TABLE, f"{name} has a header and no rows.")
    marks.update(_decimal_marks([row.cells for row in rows], columns))
    return rows


def _is_summary(record: Mapping[str, str]) -> bool:
    """A sum of coordinates below the table would pass for one more lesion."""
    return next(iter(record.values())).casefold().rstrip(":") in _SUMMARIES


def _from_csv_header(text: str, name: str, columns: Columns) -> list[Line]:
    text_lines = io.StringIO(text, newline=None).readlines()
    tried = []
    for index, line in enumerate(text_lines[:_MOST_LINES_TO_HEADER]):
        for delimiter in sheets.DELIMITERS:
            start = line[:_MAX_HEADER_CHARACTERS]
            tried.append(next(csv.reader([start], delimiter=delimiter, skipinitialspace=True)))
            if not columns.missing_from(tried[-1]):
                return list(sheets.csv_lines(text_lines, index, delimiter, name))
    if "\0" in text:  # as in UTF-16 that has no byte order mark
        raise sheets.not_text(name)
    raise _no_header(tried, name, columns)


def _the_one_sheet(by_title: Mapping[str, list[Line]], name: str, columns: Columns) -> list[Line]:
    found, tried = {}, []
    for title, lines in by_title.items():
        for index, line in enumerate(lines[:_MOST_LINES_TO_HEADER]):
            tried.append(line.cells)
            if not columns.missing_from(line.cells):
                found[title] = lines[index:]
                break
    if not found:
        raise _no_header(tried, name, columns)
    if len(found) > 1:
        titles = ", ".join(map(repr, found))
        raise refusal(
            Code.INVALID_TABLE, f"{name} has such a table on the sheets {titles}. Hide all but one."
        )
    (lines,) = found.values()
    return lines


def _no_header(tried: Iterable[Sequence[str]], name: str, columns: Columns) -> MvcnetError:
    missing = min(map(columns.missing_from, [[], *tried]), key=len)
    detail = f"{name} has no column named {', and none named '.join(missing)}."
    if columns.advice and missing[:1] == columns.missing_from([])[:1]:
        detail += f" {columns.advice}"
    return refusal(Code.INVALID_TABLE, detail)


def _decimal_marks(records: Sequence[Mapping[str, str]], columns: Columns) -> dict[str, set[str]]:
    """A column's own cells decide its mark. Where they cannot, the numeric columns do."""
    cells_of: dict[str, list[str]] = {}
    for record in records:
        for column, cell in record.items():
            cells_of.setdefault(column, []).append(cell)
    own = {column: decimal_marks_in(cells) for column, cells in cells_of.items()}
    shared = {mark for column in columns.numeric for mark in own.get(column, ())}
    return {column: marks or shared for column, marks in own.items()}
