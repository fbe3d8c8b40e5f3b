"""The lesions of a table, with their voxels, in memory."""

import hashlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from tqdm import tqdm

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, CubeSide, Region, ViewSpec, needed_diameter
from mvcnet.marks import row_shares
from mvcnet.model import OutlinerSpec
from mvcnet.pipeline import cut_rows
from mvcnet.tables import Row, read_lesion_table, with_table_series

SPHERE_DIAMETER = "sphere_diameter_mm"
MOST_INSPECTED = 500  # of the lesions, before training
# Turned planes reach further than the cube's faces, and shifted ones further still.
_TURNED = 2**0.5
_SHIFT_ROOM_MM = 6
_FAILURES_LISTED = 10
NO_VALUE_WORDS = ("na", "n/a", "#n/a", "nan", "null", "-", "?")


@dataclass(frozen=True, eq=False)
class Example:
    """One lesion to train on or to score."""

    id: str
    patient: str
    region: Region
    label: str | None = None
    fold: int | None = None
    numbers: dict[str, float] = field(default_factory=dict)  # ratings and other side tasks
    mask: Array | None = None  # the share of each of the region's voxels that is inside
    file_hash: bytes | None = None  # of the scan as read, where the table names its source
    listed_as: str | None = None  # the table's patient id, once patients have been merged

    @property
    def patient_id(self) -> str:
        """The patient's id as the table has it."""
        return self.listed_as or self.patient

    @property
    def scan_hashes(self) -> set[bytes]:
        """All that its scan is known by."""
        return {self.region.scan_hash, self.file_hash or self.region.scan_hash}

    def unlabelled(self) -> Self:
        """The same lesion without its label and ratings."""
        return replace(self, label=None, numbers={})

    def as_whole_scan(self) -> Region:
        """Its Region as if the scan ended with it, so that no model can ask for more."""
        return replace(self.region, scan_ends=np.ones((3, 2), bool))


def room_for(spec: ViewSpec, outliner: OutlinerSpec | None = None) -> CubeSide:
    """The cube to cut, so that turned and shifted views and an outliner's fields fit in it."""

    def side_mm(diameter_mm: float | None) -> float:
        if outliner is None:
            return float(_TURNED * spec.cube_side_mm(needed_diameter(diameter_mm)) + _SHIFT_ROOM_MM)
        if diameter_mm is None:
            return outliner.region_mm
        field_mm = outliner.voxels * outliner.pitches_mm[outliner.level_for(diameter_mm)]
        return float(
            _TURNED * max(field_mm, spec.cube_side_mm(diameter_mm)) + diameter_mm + _SHIFT_ROOM_MM
        )

    return side_mm


def load_examples(
    table: Path,
    side_mm: CubeSide,
    columns: Sequence[str] = (),
    scans: Path | None = None,
    with_masks: bool = False,
) -> list[Example]:
    """Cut the lesions of a table. `columns` are kept as numbers wherever they are filled in."""
    rows = read_lesion_table(table, also_required=("patient_id",))
    _check_spelling(rows)
    regions, failures = {}, {}
    with tqdm(desc="Reading lesions", total=len(rows), disable=None, file=sys.stderr) as bar:
        for outcomes in cut_rows(rows, scans or table.parent, side_mm):
            for index, outcome in outcomes.items():
                if isinstance(outcome, MvcnetError):
                    failures[index] = rows[index].placed(outcome)
                else:
                    regions[index] = outcome.region
            bar.update(len(outcomes))
    if failures:
        raise _all_of([failures[index] for index in sorted(failures)], len(rows))
    examples = [_example(row, index, regions[index], columns) for index, row in enumerate(rows)]
    for index, row in enumerate(rows):
        if with_masks and "mask" in row.cells:
            mask = mask_of(row, "mask", scans or table.parent, regions[index])
            examples[index] = replace(examples[index], mask=mask)
    return examples


def _all_of(failures: Sequence[MvcnetError], rows: int) -> MvcnetError:
    """One error for all the rows that cannot be cut, so that one round of edits mends them."""
    if len(failures) == 1:
        return failures[0]
    lines = [failure.detail for failure in failures[:_FAILURES_LISTED]]
    if len(failures) > _FAILURES_LISTED:
        lines.append("`mvcnet batch` on this table gives every row's error.")
    heading = f"{len(failures)} of the {rows} rows cannot be used. Mend or remove them."
    return refusal(failures[0].code, "\n".join([heading, *lines]))


def mask_of(row: Row, column: str, folder: Path, region: Region) -> Array:
    """The share of each of a Region's voxels that is inside the mask which a row names."""
    named = replace(row, cells={**row.cells, "mask": row.text(column)})
    mask = row_shares(named, folder, region.grid, region.center_lps_mm)
    if mask is None or not mask.any():
        raise row.error(f"{column} marks nothing near the lesion. Is it of this scan?")
    return mask


def _example(row: Row, index: int, region: Region, columns: Sequence[str]) -> Example:
    return Example(
        row.cells.get("lesion_id", str(index + 1)),
        row.text("patient_id"),
        with_table_series(region, row),
        row.cells.get("label"),
        row.integer("fold") if "fold" in row.cells else None,
        {column: row.number(column) for column in columns if column in row.cells},
        file_hash=region.scan_hash,
    )


def _check_spelling(rows: Sequence[Row]) -> None:
    """'Benign' beside 'benign' would train two classes, and 'NA' a class of unknowns."""
    for column in ("label", "patient_id"):
        spellings: dict[str, str] = {}
        for row in rows:
            value = row.cells.get(column, "")
            if (first := spellings.setdefault(value.casefold(), value)) != value:
                raise row.error(
                    f"{column} is {value!r} here and {first!r} above. Spell it one way."
                )
            if value.casefold() in NO_VALUE_WORDS:
                raise row.error(f"{column} is {value!r}. Leave the cell empty if it is unknown.")


def classes_of(examples: Sequence[Example]) -> tuple[str, ...]:
    """The table's labels, in order."""
    classes = tuple(sorted({example.label for example in examples if example.label}))
    if len(classes) < 2:
        raise refusal(
            Code.INVALID_TABLE,
            f"The label column needs at least two classes, and has {len(classes)}.",
        )
    return classes


def limited_to_cubes(spec: ViewSpec, examples: Sequence[Example]) -> ViewSpec:
    """Hide from the model, at serving too, what most of its training cubes did not hold."""
    regions = [example.region for example in examples]
    held = np.array([_held_mm(region) for region in regions])
    short = held < [spec.cube_side_mm(region.diameter_mm) for region in regions]
    # Whole scans cut a region short on one side, and rarely; cubes do so on all sides.
    is_cube = np.array([region.scan_ends.all() for region in regions])
    if (short & is_cube).mean() < 0.05:
        return spec
    return spec.model_copy(update={"visible_mm": float(np.floor(np.median(held[short & is_cube])))})


def _held_mm(region: Region) -> float:
    low, high = region.grid.bounds_lps_mm()
    return float(2 * min(*(region.center_lps_mm - low), *(high - region.center_lps_mm)))


def with_label_fraction(examples: Sequence[Example], fraction: float, seed: int) -> list[Example]:
    """Keep this share of each class's labels, and of the other lesions' ratings."""
    order = np.random.default_rng(seed).permutation(len(examples)).tolist()
    kept: set[int] = set()
    for label in {example.label for example in examples}:
        members = [index for index in order if examples[index].label == label]
        kept.update(members[: max(1, round(fraction * len(members)))])
    return [e if index in kept else e.unlabelled() for index, e in enumerate(examples)]


def digest(examples: Sequence[Example], with_labels: bool) -> str:
    """A hash of the lesions, under which a stage that was trained on them is filed."""
    hashed = hashlib.sha256()
    for example in examples:
        region = example.region
        hashed.update(repr((region.center_lps_mm.tolist(), region.diameter_mm)).encode())
        hashed.update(region.voxels_hu[len(region.voxels_hu) // 2].tobytes())
        if with_labels:
            hashed.update(repr((example.label, example.numbers)).encode())
    return hashed.hexdigest()
