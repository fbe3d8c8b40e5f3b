"""A lesion table's rows as marks, and the masks that rows name."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, Grid, format_point
from mvcnet.marks.mark import Mark, refusing_damage
from mvcnet.marks.masks.reading import Selection, mask_marks, shares_on
from mvcnet.marks.origin import RowOrigin
from mvcnet.marks.placing import check_usable, lesions_of, listed, measure, no_lesion
from mvcnet.marks.shapes.parts import Part
from mvcnet.marks.shapes.voxels import PatchCutter
from mvcnet.scan import Limits, open_scan
from mvcnet.scan.base import patient_center
from mvcnet.scan.files import files_on_disk
from mvcnet.scan.volume import Volume, open_volume
from mvcnet.schema import Lesion
from mvcnet.tables import (
    Row,
    group_by_scan,
    has_center,
    lesion_of,
    lesion_with,
    parse_lesion_table,
    path_in,
    scan_of,
)

_NEAR_MM = 5


def table_marks(
    data: bytes, name: str, diameter_mm: float | None, folder: Path | None
) -> Iterator[Mark]:
    """Yield a mark for each row of one scan's table. `folder` is where it lies, if on disk."""
    rows = parse_lesion_table(data, name)
    scan_count = len(group_by_scan(rows))
    if scan_count > 1:
        raise refusal(
            Code.MARK_ON_OTHER_SCAN,
            f"{name} lists {scan_count} scans. Keep one's rows, or use `mvcnet batch`.",
        )
    cells = rows[0].cells
    path = path_in(rows[0], "scan", folder) if folder and "scan" in cells else None
    origin = RowOrigin(cells.get("scan"), cells.get("series_uid"), path)
    for number, row in enumerate(rows, 1):
        if "mask" in row.cells and not has_center(row):
            raise row.error("send the mask itself as the annotation, or use `mvcnet batch`.")
        lesion = lesion_of(row, diameter_mm)
        yield Mark(lesion.id or str(number), lesion=lesion, origin=origin)


def row_lesion(row: Row, folder: Path) -> Lesion:
    """Turn a row into its lesion: by its centre if it has one, and else by its mask.

    The mask's path counts from `folder`. A row's own diameter comes before its mask's.
    """
    if has_center(row) or "mask" not in row.headers:
        return lesion_of(row)
    if "mask" not in row.cells:
        raise row.error("give a centre or a mask.")
    with _placing_errors(row):
        found = _the_only(_lesions_in(_open_mask(row, folder), row, folder))
    center = found.lesion.center_lps_mm
    return lesion_with(row, found.lesion.diameter_mm, center_lps_mm=center)


def row_shares(
    row: Row, folder: Path, grid: Grid, center_lps_mm: Array | None = None
) -> Array | None:
    """Give how much of each of a grid's voxels is in a row's lesion, from 0 to 1, by its mask.

    Only the label and the part at the lesion's centre count. A row whose centre is in pixels or
    voxels needs `center_lps_mm` where its mask holds several. A row with no mask gives None.
    """
    if "mask" not in row.cells:
        return None
    with _placing_errors(row):
        volume = _open_mask(row, folder)
        candidates = _lesions_in(volume, row, folder)
        if center_lps_mm is None and has_center(row):
            center_lps_mm = patient_center(lesion_of(row))
        found = _the_only(candidates) if center_lps_mm is None else _at(center_lps_mm, candidates)
        return shares_on(grid, volume, found.selection, found.part)


class _InMask(NamedTuple):
    lesion: Lesion
    selection: Selection
    part: Part


@contextmanager
def _placing_errors(row: Row) -> Iterator[None]:
    try:
        with refusing_damage(row.text("mask")):
            yield
    except MvcnetError as error:
        raise row.placed(error) from error


def _open_mask(row: Row, folder: Path) -> Volume:
    path = path_in(row, "mask", folder)
    if not path.is_file():
        raise row.error(f"the mask {str(path)!r} is not a file.")
    (file,) = files_on_disk(str(path))
    return open_volume(file, [], Limits())


def _lesions_in(volume: Volume, row: Row, folder: Path) -> list[_InMask]:
    """The lesions of a row's mask, or those that its `mask_label` picks by name or by id."""
    selections = mask_marks(volume, PatchCutter())
    origin = next(iter(selections)).origin
    names_scan = "scan" in row.cells or "series_uid" in row.cells  # a reader's outline has none
    # If the scan does not exist, its own reader says so.
    if origin and names_scan and scan_of(row, folder)[0].exists():
        with open_scan(*scan_of(row, folder)) as scan:
            mismatch = origin.mismatch(scan)
        if mismatch:
            raise refusal(Code.MARK_ON_OTHER_SCAN, f"{volume.name!r}: {mismatch}")
    # pandas writes 2 as 2.0 wherever a column has a gap.
    wanted = re.sub(r"^(\d+)[.,]0$", r"\1", row.cells.get("mask_label", ""))
    picked = {m: selection for m, selection in selections.items() if wanted and m.is_called(wanted)}
    found = _measured(picked or selections, are_picked=len(picked or selections) == 1)
    if picked or not wanted:
        return found
    by_id = [candidate for candidate in found if candidate.lesion.id == wanted]
    if not by_id:
        names = listed([repr(candidate.lesion.id) for candidate in found])
        raise row.error(f"mask_label is {wanted!r}, and the mask holds {names}.")
    return by_id


def _measured(selections: dict[Mark, Selection], are_picked: bool) -> list[_InMask]:
    parts, passed_over = {}, []
    for mark in selections:
        try:
            check_usable(mark, are_picked)
            parts[mark] = measure(mark, None, are_picked)
        except MvcnetError as error:
            passed_over.append((mark, error))
    if not parts:
        raise no_lesion(passed_over)
    lesions, _ = lesions_of(parts, None)
    sources = [(selections[mark], part) for mark, found in parts.items() for part in found]
    return [_InMask(lesion, *source) for lesion, source in zip(lesions, sources, strict=True)]


def _the_only(candidates: list[_InMask]) -> _InMask:
    if len(candidates) == 1:
        return candidates[0]
    lesions = [f"{c.lesion.id!r} ({c.lesion.diameter_mm} mm)" for c in candidates]
    raise refusal(
        Code.INVALID_MARK,
        f"its mask holds {len(lesions)} lesions: {listed(lesions)}. Give each a row, and name it "
        "in the column mask_label.",
    )


def _at(center_lps_mm: Array, candidates: list[_InMask]) -> _InMask:
    """The part whose middle the centre is nearest to, measured in the part's own radii."""
    distances_mm = np.array([math.dist(center_lps_mm, c.part.center_lps_mm) for c in candidates])
    radii_mm = np.array([max(c.part.diameter_mm or 0, c.part.height_mm) / 2 for c in candidates])
    is_near = distances_mm <= radii_mm + _NEAR_MM
    if not is_near.any():
        raise refusal(
            Code.INVALID_MARK, f"its mask has nothing at LPS {format_point(center_lps_mm)} mm."
        )
    return candidates[np.where(is_near, distances_mm / radii_mm, np.inf).argmin()]
