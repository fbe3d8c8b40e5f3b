"""The columns that a kind of table has, and the names that people give them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

# Column names; a tuple stands for any one of its names.
type Required = Sequence[str | tuple[str, ...]]


@dataclass(frozen=True)
class Columns:
    """What a reader looks for in a table's header."""

    required: Required
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Aliases that give way to a column of the name itself, and to an earlier one of these.
    fallbacks: Mapping[str, str] = field(default_factory=dict)
    # Only these columns can show which decimal mark another column uses.
    numeric: Collection[str] = ()
    # Where a header has all of these, other names for them are no rivals but columns of their own.
    settled: Collection[str] = ()
    advice: str = ""  # for a header that lacks the first of the required columns

    def names_of(self, header: Iterable[str]) -> list[str]:
        """Give a header's canonical names, in which 'Diameter (mm)' is 'diameter_mm'."""
        header = list(header)
        cells = (re.sub(r"\+\s*$", " plus", cell) for cell in header)  # ER+ is not ER-
        folded = [re.sub(r"[\W_]+", "_", cell.casefold()).strip("_") or cell for cell in cells]
        names = [self.aliases.get(name, name) for name in folded]
        if self.settled and all(name in header for name in self.settled):
            taken = {self.aliases.get(name, name) for name in self.settled}
            for index, text in enumerate(header):
                if names[index] in taken and text not in self.settled:
                    names[index] = f"own_{folded[index]}"
        for fallback, canonical in self.fallbacks.items():
            if canonical not in names and fallback in names:
                names = [canonical if name == fallback else name for name in names]
        return names

    def missing_from(self, header: Iterable[str]) -> list[str]:
        """List the required columns that a header lacks."""
        names = set(self.names_of(header))
        choices = [(need,) if isinstance(need, str) else need for need in self.required]
        return [" or ".join(choice) for choice in choices if names.isdisjoint(choice)]
