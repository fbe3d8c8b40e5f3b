"""CSV files as people and spreadsheets save them, and CSV that is safe to open in one."""

import csv
import io
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mvcnet.errors import Code, MvcnetError, refusal

# Column names; a tuple stands for any one of its names.
Required = Sequence[str | tuple[str, ...]]

_DELIMITERS = ",;\t|"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    """One line of a table, by canonical column name. Empty cells are absent."""

    cells: Mapping[str, str]
    place: str
    decimal_marks: Collection[str]  # those that the table uses beyond doubt

    def error(self, reason: str) -> MvcnetError:
        """Make the error for a fault in this row."""
        return refusal(Code.INVALID_TABLE, f"{self.place}: {reason}")

    def placed(self, error: MvcnetError) -> MvcnetError:
        """Put this row's place in front of an error."""
        return refusal(error.code, f"{self.place}: {error.detail.removeprefix(self.place + ': ')}")

    def text(self, column: str) -> str:
        """Read a cell that must not be empty."""
        if column not in self.cells:
            raise self.error(f"{column} is empty or missing.")
        return self.cells[column]

    def number(self, column: str) -> float:
        """Read a cell as a number, and refuse one such as 1,250 where it has two readings."""
        text = self.text(column).replace("\N{MINUS SIGN}", "-")
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise self.error(f"{column} is {text!r}. Write a plain number, such as -12.5.")
        mark = "," if "," in text else "."
        if _MAYBE_THOUSANDS.fullmatch(text) and set(self.decimal_marks) != {mark}:
            raise self.error(
                f"{column} is {text!r}, where {mark!r} may mark decimals or thousands. "
                "Use a decimal point throughout, and no thousands separator."
            )
        return value

    def value(self, column: str) -> str | float:
        """Read a cell to write it again: a decimal as a number, and all else as text."""
        text = self.text(column)
        is_decimal = _NUMBER.fullmatch(text) and ("," in text or text.startswith("-"))
        return self.number(column) if is_decimal else text

    def integer(self, column: str) -> int:
        """Read a cell as a whole number."""
        value = self.number(column)
        if not value.is_integer():
            raise self.error(f"{column} is {value}, and must be a whole number.")
        return int(value)


def read_table(
    path: Path, required: Required, aliases: Mapping[str, str] | None = None
) -> list[Row]:
    """Read the rows below the first line that names all the `required` columns."""
    return parse_table(decoded(path.read_bytes(), path.name), path.name, required, aliases or {})


def decoded(data: bytes, name: str) -> str:
    """Turn a file's bytes into text."""
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise refusal(
            Code.INVALID_TABLE, f"{name} is not UTF-8 text. Save it as 'CSV UTF-8'."
        ) from None


def parse_table(text: str, name: str, required: Required, aliases: Mapping[str, str]) -> list[Row]:
    """Read a table from its text, as `read_table` does from a file."""
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(lines, name, required, aliases)
    repeated = {column for column in header if column and header.count(column) > 1}
    if repeated:
        raise refusal(
            Code.INVALID_TABLE, f"{name} has several columns for {min(repeated)}. Keep one of them."
        )
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    records = []
    try:
        for record in reader:
            place = f"{name}, line {start + 1 + reader.line_num}"
            cells = [_unguarded(cell.strip()) for cell in record]
            if any(cells[len(header) :]):
                raise csv.Error("more cells than the header has; quote cells that hold commas")
            if any(cells) and _canonical_names(cells, aliases) != header:
                records.append((place, {k: v for k, v in zip(header, cells, strict=False) if v}))
    except csv.Error as error:
        line = start + 1 + reader.line_num
        raise refusal(Code.INVALID_TABLE, f"{name}, line {line}: {error}.") from error
    if not records:
        raise refusal(Code.INVALID_TABLE, f"{name} has a header and no rows.")
    marks = _decimal_marks(cell for _, cells in records for cell in cells.values())
    return [Row(cells, place, marks) for place, cells in records]


def _find_header(
    lines: Sequence[str], name: str, required: Required, aliases: Mapping[str, str]
) -> tuple[int, str, list[str]]:
    missing = wanted = [(need,) if isinstance(need, str) else need for need in required]
    for index, line in enumerate(lines[:50]):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            header = _canonical_names(cells, aliases)
            missing = min(missing, [n for n in wanted if set(n).isdisjoint(header)], key=len)
            if not missing:
                return index, delimiter, header
    names = ", and none named ".join(" or ".join(need) for need in missing)
    raise refusal(Code.INVALID_TABLE, f"{name} has no column named {names}.")


def _canonical_names(cells: Iterable[str], aliases: Mapping[str, str]) -> list[str]:
    """'Diameter (mm)' and 'diameter_mm' are one name."""
    names = (re.sub(r"[\W_]+", "_", cell.casefold()).strip("_") for cell in cells)
    return [aliases.get(name, name) for name in names]


def _decimal_marks(cells: Iterable[str]) -> set[str]:
    certain = "".join(
        cell for cell in cells if _NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)
    )
    return {mark for mark in ".," if mark in certain} or {"."}


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(_FORMULA_STARTS) else cell


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write UTF-8 CSV in which no text can be taken for a formula."""

    def guarded(value: object) -> object:
        is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    columns = list(dict.fromkeys(column for row in rows for column in row))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(guarded, columns))
        writer.writerows([guarded(row.get(column)) for column in columns] for row in rows)
