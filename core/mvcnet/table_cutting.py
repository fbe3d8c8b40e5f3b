"""Cuts the lesions of a table's rows, reading each scan once and going on past failures."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from mvcnet.errors import MvcnetError
from mvcnet.geometry import Region
from mvcnet.scan import open_scan
from mvcnet.schema import Placement
from mvcnet.tables import Row, group_by_scan, lesion_of, scan_of

Outcome = tuple[Placement, Region] | MvcnetError


def cut_rows(
    rows: Sequence[Row], folder: Path, side_mm: Callable[[float], float]
) -> Iterator[dict[int, Outcome]]:
    """For each scan, the outcome of its rows by their index."""
    for group in group_by_scan(rows):
        outcomes: dict[int, Outcome] = {}
        lesions = {}
        for index in group:
            try:
                lesions[index] = lesion_of(rows[index])
            except MvcnetError as error:
                outcomes[index] = error
        try:
            if lesions:
                with open_scan(*scan_of(rows[group[0]], folder)) as scan:
                    outcomes |= zip(
                        lesions, scan.cut_each(list(lesions.values()), side_mm), strict=True
                    )
        except MvcnetError as error:
            outcomes |= dict.fromkeys(lesions, error)
        yield outcomes
