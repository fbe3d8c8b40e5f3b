"""One row of a table, and the reading of its cells as numbers."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from mvcnet.errors import Code, MvcnetError, refusal

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class StoredNumber(str):
    """The text of a cell that its file holds as a number, so that its point is beyond doubt."""

    __slots__ = ()


@dataclass(frozen=True)
class Row:
    """One line of a table. `cells` goes by canonical column name, and leaves out empty ones."""

    cells: Mapping[str, str]
    place: str
    # For each column, the decimal marks that it is known to use. A point, where it has no entry.
    decimal_marks: Mapping[str, Collection[str]] = field(default_factory=dict)
    # For each canonical name, the header as the user wrote it, in the file's order.
    headers: Mapping[str, str] = field(default_factory=dict)
    # The filled cells that have no header, such as pandas' index, by their column's number.
    unnamed: Mapping[int, str] = field(default_factory=dict)

    def header_of(self, column: str) -> str:
        """Name a column as the user did, for an error."""
        return self.headers.get(column, column)

    def error(self, reason: str) -> MvcnetError:
        """Make the error for a fault in this row."""
        return refusal(Code.INVALID_TABLE, f"{self.place}: {reason}")

    def placed(self, error: MvcnetError) -> MvcnetError:
        """Put this row's place in front of an error."""
        return refusal(error.code, f"{self.place}: {error.detail.removeprefix(self.place + ': ')}")

    def text(self, column: str) -> str:
        """Read a cell that must not be empty."""
        if column not in self.cells:
            raise self.error(f"{self.header_of(column)} is empty or missing.")
        return str(self.cells[column])

    def number(self, column: str) -> float:
        """Read a cell as a number, and refuse one such as 1,250 where it has two readings."""
        text = _with_plain_minus(self.text(column))
        if column.endswith("_mm"):
            text = text.removesuffix("mm").rstrip()
        value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else math.nan
        if not math.isfinite(value):
            raise self.error(
                f"{self.header_of(column)} is {text[:40]!r}. Write a plain number, such as -12.5."
            )
        if isinstance(self.cells[column], StoredNumber) or not _MAYBE_THOUSANDS.fullmatch(text):
            return value
        mark = "," if "," in text else "."
        if set(self.decimal_marks.get(column) or ".") != {mark}:
            raise self.error(
                f"{self.header_of(column)} is {text!r}, where {mark!r} may mark decimals or "
                "thousands. Use a decimal point throughout, and no thousands separator."
            )
        return value

    def integer(self, column: str) -> int:
        """Read a cell as a whole number."""
        value = self.number(column)
        if not value.is_integer():
            raise self.error(f"{self.header_of(column)} is {value}, and must be a whole number.")
        return int(value)


def decimal_marks_in(cells: Iterable[str]) -> set[str]:
    """Find the marks that these cells use for decimals beyond doubt."""
    typed_by_hand = (_with_plain_minus(c) for c in cells if not isinstance(c, StoredNumber))
    numbers = filter(_NUMBER.fullmatch, typed_by_hand)
    certain = "".join(number for number in numbers if not _MAYBE_THOUSANDS.fullmatch(number))
    return {mark for mark in ".," if mark in certain}


def _with_plain_minus(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")
