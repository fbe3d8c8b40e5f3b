"""The cells of CSV, Excel and Parquet files, as lines of text."""

import codecs
import csv
import datetime
import io
import math
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.tables.row import StoredNumber
from mvcnet.tables.writing import unguarded

DELIMITERS = ",;\t|"
# A small packed file can promise any size, so its promise is checked before it is unpacked.
_MAX_UNPACKED_BYTES = 1 << 28
_MAX_CELLS = 20_000_000
_MAX_SHEET_ROWS = 1 << 20


class Line(NamedTuple):
    """The cells of one line, and where a user finds it."""

    place: str
    cells: list[str]


def decoded(data: bytes, name: str) -> str:
    """Turn a file's bytes into text: UTF-8, or UTF-16 where its byte order mark says so."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise not_text(name) from None


def not_text(name: str) -> MvcnetError:
    """Make the error for a file in an encoding that is not read."""
    return refusal(
        Code.INVALID_TABLE, f"{name} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx."
    )


def csv_lines(text_lines: list[str], start: int, delimiter: str, name: str) -> Iterator[Line]:
    """Yield the lines of a CSV file from the index `start` on."""
    reader = csv.reader(text_lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"{name}, line {start + reader.line_num}"
            yield Line(place, [unguarded(cell.strip()) for cell in cells])
    except csv.Error as error:
        place = f"{name}, line {start + reader.line_num}"
        raise refusal(Code.INVALID_TABLE, f"{place}: {error}.") from error


def excel_sheets(data: bytes, name: str) -> dict[str, list[Line]]:
    """Read each visible sheet of a workbook. A formula gives the value that was saved with it."""
    import openpyxl

    with _library_errors(name, "an .xlsx workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which are not read
        members = zipfile.ZipFile(io.BytesIO(data)).infolist()
        _check_size(name, sum(member.file_size for member in members), _MAX_UNPACKED_BYTES, "bytes")
        with closing(openpyxl.load_workbook(io.BytesIO(data), True, data_only=True)) as workbook:
            visible = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
            return {sheet.title: list(_sheet_lines(sheet, name)) for sheet in visible}


def _sheet_lines(sheet: Any, name: str) -> Iterator[Line]:
    sheet.reset_dimensions()  # some writers state too few rows
    cell_count = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cell_count += len(values)
        _check_size(name, cell_count, _MAX_CELLS, "cells")
        _check_size(name, number, _MAX_SHEET_ROWS, "rows")
        if any(value is not None for value in values):
            yield Line(f"{name}, row {number}", [_as_text(value) for value in values])


def parquet_table(data: bytes, name: str) -> Any:
    """Read a Parquet file as a pyarrow Table."""
    import pyarrow
    import pyarrow.parquet

    with _library_errors(name, "a Parquet file"):
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data))
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        cell_count = sum(group.num_rows * group.num_columns for group in groups)
        _check_size(name, cell_count, _MAX_CELLS, "cells")
        _check_size(name, sum(g.total_byte_size for g in groups), _MAX_UNPACKED_BYTES, "bytes")
        return file.read(use_threads=False)


def arrow_lines(table: Any, name: str) -> list[Line]:
    """Turn a pyarrow Table into lines. Its column names are the first."""
    import pyarrow

    columns = []
    for column in table.columns:
        if pyarrow.types.is_float32(column.type):  # by way of text, so that 12.3 stays 12.3
            column = column.cast(pyarrow.string()).cast(pyarrow.float64())
        if pyarrow.types.is_timestamp(column.type) and column.type.unit == "ns":
            # Python's own times end at microseconds.
            column = column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
        with _library_errors(name, "a table of text, numbers and dates"):
            columns.append([_as_text(value) for value in column.to_pylist()])
    lines = [Line(name, [header.strip() for header in table.column_names])]
    for number, cells in enumerate(zip(*columns, strict=True), 1):
        lines.append(Line(f"{name}, row {number}", list(cells)))
    return lines


def _as_text(value: object) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        # pandas holds whole numbers as floats wherever a column has a gap.
        return StoredNumber(repr(value).removesuffix(".0"))
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return unguarded(str(value).strip())


def _check_size(name: str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise refusal(
            Code.UNPACKED_TOO_LARGE, f"{name} unpacks to more than {limit} {unit}. Split it."
        )


@contextmanager
def _library_errors(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except MvcnetError:
        raise
    except Exception as error:  # neither library has one exception for a bad file
        raise refusal(
            Code.INVALID_TABLE, f"{name} is damaged, or is not {kind}. Save it again."
        ) from error
