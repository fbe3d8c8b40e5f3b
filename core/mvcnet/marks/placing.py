"""Turns marks into the lesions of a scan, and says which it passed over."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import MAX_DIAMETER_MM, Grid, as_point
from mvcnet.marks import screening
from mvcnet.marks.mark import MAX_NAME_LENGTH, Mark
from mvcnet.marks.origin import ON_OTHER_SERIES, DicomOrigin
from mvcnet.marks.shapes.drawn import Shape, shape_parts
from mvcnet.marks.shapes.parts import Part, unusable
from mvcnet.marks.shapes.voxels import voxel_parts
from mvcnet.scan import Scan
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import Lesion

_MOST_LISTED = 20
_PICK_IT = "If it is a lesion, pick it by name, or mark a point in it."


@dataclass(frozen=True)
class PassedOver:
    """A mark that gave no lesion, and why."""

    name: str
    reason: str


@dataclass(frozen=True)
class MarkedLesions:
    """What marks give on a scan. Each lesion has its mark's volume and tracking UID, or None."""

    lesions: list[Lesion]
    volumes_mm3: list[float | None]
    passed_over: list[PassedOver]
    tracking_uids: Sequence[str | None] = ()


@dataclass(frozen=True)
class Marks:
    """The marks of a request's annotation files, not yet placed on a scan."""

    marks: Sequence[Mark]
    default_diameter_mm: float | None = None
    are_picked: bool = False  # the caller takes them for lesions, whatever they are called

    @property
    def series_uid(self) -> str | None:
        """The one series that all the DICOM marks name, if there is one."""
        origins = [mark.origin for mark in self.marks if isinstance(mark.origin, DicomOrigin)]
        named = {uid for origin in origins for uid in origin.series_uids}
        return named.pop() if len(named) == 1 else None

    @property
    def missing_segmentations(self) -> set[str]:
        """The instance UIDs of the SEGs that reports refer to, and that were not given."""
        return {mark.segment[0] for mark in self.marks if mark.segment and mark.lacks_its_segment}

    def picked(self, names: Sequence[str]) -> Self:
        """Keep the marks of these names, or all if there are none. An unknown name is refused."""
        for name in names:
            if not any(mark.is_called(name) for mark in self.marks):
                known = listed([repr(n) for n in dict.fromkeys(m.name for m in self.marks)], 200)
                raise refusal(
                    Code.INVALID_MARK,
                    f"No mark is named {name[:MAX_NAME_LENGTH]!r}. The marks are: {known}.",
                )
        kept = [mark for mark in self.marks if any(map(mark.is_called, names))]
        return replace(self, marks=kept, are_picked=True) if names else self

    def on(self, scan: Scan) -> MarkedLesions:
        """Turn each connected part of each mark into a lesion of the scan.

        A mark that gives none is passed over. If all are, the error has their reasons.
        """
        parts, errors = self.parts_on(scan)
        passed_over = [(mark, errors[mark]) for mark in self.marks if mark in errors]
        if not parts:
            raise no_lesion(passed_over)
        lesions, volumes_mm3 = lesions_of(parts, self.default_diameter_mm)
        scan.policy.limits.check_lesions(len(lesions))
        reasons = [PassedOver(mark.name, error.detail) for mark, error in passed_over]
        counts = {mark: 1 if mark.lesion else len(found) for mark, found in parts.items()}
        uids = [mark.tracking_uid for mark, count in counts.items() for _ in range(count)]
        return MarkedLesions(lesions, volumes_mm3, reasons, uids)

    def parts_on(self, scan: Scan) -> tuple[dict[Mark, list[Part]], dict[Mark, MvcnetError]]:
        """Find each mark's connected parts on a scan, and why any mark or part is passed over."""
        errors: dict[Mark, MvcnetError] = {}
        in_lps: dict[Mark, Mark] = {}
        for mark in self.marks:
            try:
                in_lps[mark] = _in_lps(mark, scan)
                check_usable(mark, self.are_picked)
            except MvcnetError as error:
                errors[mark] = error
        usable = [mark for mark in self.marks if mark not in errors]
        scan.policy.limits.check_lesions(sum(not mark.is_filled for mark in usable))
        job = ([in_lps[mark] for mark in usable], scan.grid, self.are_picked)
        if any(mark.is_filled for mark in usable):
            (measured,) = scan.policy.run_native(_measure_each, [job])
        else:
            measured = _measure_each(*job)
        outcomes = dict(zip(usable, measured, strict=True))
        parts = {mark: found for mark, found in outcomes.items() if isinstance(found, list)}
        errors |= {mark: e for mark, e in outcomes.items() if isinstance(e, MvcnetError)}
        parts, outside = _within(scan.grid, parts)
        return parts, errors | outside


def check_usable(mark: Mark, is_picked: bool) -> None:
    """Refuse a mark that is seen to be no lesion before it is measured."""
    if mark.fault:
        raise unusable(mark.fault)
    if mark.lacks_its_segment:
        raise unusable("It has its place in a SEG that was not given. Send that too.")
    if not is_picked and not mark.lesion:
        doubt = screening.doubt_by_name(mark.name, mark.terms, mark.is_filled) or mark.doubt
        if doubt:
            raise unusable(f"{doubt} {_PICK_IT}")


def _measure_each(
    marks: Sequence[Mark], grid: Grid, are_picked: bool
) -> list[list[Part] | MvcnetError]:
    """Find each mark's parts, or why it has none."""
    outcomes: list[list[Part] | MvcnetError] = []
    for mark in marks:
        try:
            outcomes.append([] if mark.lesion else measure(mark, grid, are_picked))
        except MvcnetError as error:
            outcomes.append(error)
    return outcomes


def measure(mark: Mark, grid: Grid | None, is_picked: bool) -> list[Part]:
    """Find a mark's parts, or refuse it for their size. Only a mask needs no scan's grid."""
    if mark.voxels:
        parts = voxel_parts(mark.voxels, grid)
    else:
        assert grid is not None
        parts = shape_parts(mark.shapes, grid)
    if len(parts) == 1:  # what a file states cannot be shared out among several
        diameter_mm = mark.diameter_mm or parts[0].diameter_mm
        volume_mm3 = mark.volume_mm3 or parts[0].volume_mm3
        parts = [replace(parts[0], diameter_mm=diameter_mm, volume_mm3=volume_mm3)]
    widest_mm = max(part.diameter_mm or 0 for part in parts)
    if widest_mm > MAX_DIAMETER_MM:
        raise unusable(f"It is {widest_mm:.0f} mm wide, and no lesion passes {MAX_DIAMETER_MM}.")
    doubt = None if is_picked else screening.doubt_by_size(parts)
    if doubt:
        raise unusable(f"{doubt} {_PICK_IT}")
    if not all(np.abs(part.center_lps_mm).max() < 1e5 for part in parts):
        raise unusable("Its coordinates are out of range.")
    return parts


def _in_lps(mark: Mark, scan: Scan) -> Mark:
    mismatch = mark.origin.mismatch(scan) if mark.origin else None
    if mismatch:
        raise refusal(Code.MARK_ON_OTHER_SCAN, mismatch)
    return replace(mark, shapes=[_shape_in_lps(shape, scan) for shape in mark.shapes])


def _shape_in_lps(shape: Shape, scan: Scan) -> Shape:
    if shape.sop_instance_uid is None:
        return shape
    assert isinstance(scan, DicomScan)
    images = scan.frames_named(None, shape.sop_instance_uid, shape.frame_number)
    if len(images) != 1:
        raise refusal(Code.MARK_ON_OTHER_SCAN, ON_OTHER_SERIES)
    points = np.add(images[0].position_lps_mm, shape.points @ scan.grid.pixel_steps_lps_mm)
    try:
        return replace(shape, points=points)
    except ValueError:
        raise unusable("Its coordinates are out of range.") from None


def _within(
    grid: Grid, parts: dict[Mark, list[Part]]
) -> tuple[dict[Mark, list[Part]], dict[Mark, MvcnetError]]:
    """Set aside the parts of DICOM marks that lie beyond their scan, so that they stop no others.

    Other marks do not prove which scan they are of, so for them that stays the scan's error. So it
    does where nothing would be left.
    """
    kept, errors = dict(parts), {}
    for mark, found in parts.items():
        inside = [part for part in found if grid.contains(part.center_lps_mm)]
        if isinstance(mark.origin, DicomOrigin) and len(inside) < len(found):
            what = "A part of it" if inside else "It"
            errors[mark] = unusable(f"{what} lies outside the slices that were given.")
            kept[mark] = inside
    is_any_left = any(found or mark.lesion for mark, found in kept.items())
    return (kept, errors) if is_any_left else (parts, {})


def lesions_of(
    parts: dict[Mark, list[Part]], default_diameter_mm: float | None
) -> tuple[list[Lesion], list[float | None]]:
    """Make the lesions of measured marks, with distinct ids, and list their volumes."""
    lesions: list[Lesion] = []
    volumes_mm3: list[float | None] = []
    for mark, found in parts.items():
        if mark.lesion:
            lesions.append(mark.lesion)
            volumes_mm3.append(None)
        for part in found:
            center = as_point(part.center_lps_mm.round(4))
            diameter_mm = round(part.diameter_mm or 0, 2) or default_diameter_mm
            lesions.append(
                Lesion(id=mark.name or None, center_lps_mm=center, diameter_mm=diameter_mm)
            )
            volumes_mm3.append(round(part.volume_mm3 or 0, 2) or None)
    return _with_distinct_ids(lesions), volumes_mm3


def _with_distinct_ids(lesions: Sequence[Lesion]) -> list[Lesion]:
    """Lesions that share a name get -1, -2 and so on. One with no id is known by its number."""
    names = [lesion.id or str(number) for number, lesion in enumerate(lesions, 1)]
    counts, taken = Counter(names), set(names)
    numbers: Counter[str] = Counter()
    distinct = []
    for lesion, name in zip(lesions, names, strict=True):
        new_id = name
        while counts[name] > 1 and new_id in taken:
            numbers[name] += 1
            new_id = f"{name[: MAX_NAME_LENGTH - 10]}-{numbers[name]}"
        taken.add(new_id)
        distinct.append(lesion if new_id == name else lesion.model_copy(update={"id": new_id}))
    return distinct


def no_lesion(passed_over: Sequence[tuple[Mark, MvcnetError]]) -> MvcnetError:
    """Make the error for marks that were all passed over."""
    if not passed_over:
        return refusal(Code.INVALID_MARK, "The annotations mark no place in a scan.")
    codes = {error.code for _, error in passed_over}
    code = Code.MARK_ON_OTHER_SCAN if Code.MARK_ON_OTHER_SCAN in codes else Code.INVALID_MARK
    names_of: dict[str, list[str]] = {}
    for mark, error in passed_over:
        names_of.setdefault(error.detail, []).append(repr(mark.name))
    reasons = [f"{listed(names)}: {reason}" for reason, names in names_of.items()]
    return refusal(code, f"No mark gives a lesion. {listed(reasons, separator=' ')}")


def listed(texts: Sequence[str], most: int = _MOST_LISTED, separator: str = ", ") -> str:
    """Join texts for a message, and only count those past the first `most`."""
    more = [f"and {len(texts) - most} more"] if len(texts) > most else []
    return separator.join([*texts[:most], *more]) or "none"
