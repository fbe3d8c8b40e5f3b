"""Text for a terminal or a message."""

from collections.abc import Sequence
from itertools import zip_longest


def printable(text: str) -> str:
    """Keep a label or a file name from steering the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows of text in columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, whose plural ends in s: "1 lesion", "2 lesions"."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
