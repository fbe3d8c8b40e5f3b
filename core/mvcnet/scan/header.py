"""What is known of a DICOM instance without its pixels, from its file or from DICOM JSON."""

import math
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Header:
    """An instance's elements by tag, each a tuple of numbers or text, as DICOM JSON has them.

    A file's header is a subclass, which decodes an element's bytes only when asked for it.
    """

    values: dict[int, Any]

    def parts(self, tag: int) -> Any:
        """List an element's values, each as something that `float` takes if it is a number."""
        return self.values.get(tag, ())

    def text(self, tag: int) -> str:
        """Give an element as text, which is empty if the element is absent."""
        return "\\".join(map(str, self.parts(tag))).strip(" \0")

    def free_text(self, tag: int) -> str:
        """Give an element that people wrote, in any script."""
        return self.text(tag)

    def unsigned(self, tag: int) -> int:
        """Give the 16 bits of a US or SS element, or 0 if it is absent."""
        return int(self.scalar(tag, 0)) & 0xFFFF

    def numbers(self, tag: int, count: int) -> tuple[float, ...] | None:
        """Give an element's numbers, or None unless it has exactly `count` finite ones."""
        try:
            numbers = tuple(map(float, self.parts(tag)))
        except ValueError, OverflowError:
            return None
        return numbers if len(numbers) == count and math.isfinite(sum(numbers)) else None

    def scalar(self, tag: int, default: float) -> float:
        """Give an element's one number, or `default` if it has none."""
        return (self.numbers(tag, 1) or (default,))[0]
