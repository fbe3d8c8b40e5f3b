"""Reads annotation files of any kind, and joins an SR's marks to the SEG that they refer to."""

import math
import os
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from mvcnet.errors import Code, refusal
from mvcnet.marks.files import annotation_files
from mvcnet.marks.mark import Mark, refusing_damage
from mvcnet.marks.markups import control_point_marks, fcsv_marks, is_control_point_table, json_marks
from mvcnet.marks.masks.reading import mask_marks
from mvcnet.marks.origin import DicomOrigin
from mvcnet.marks.placing import Marks, no_lesion
from mvcnet.marks.screening import says_lesion
from mvcnet.marks.shapes.parts import unusable
from mvcnet.marks.shapes.voxels import PatchCutter
from mvcnet.marks.table_rows import table_marks
from mvcnet.scan import Limits, Policy, ScanFile, ScanSource
from mvcnet.scan.volume import VOLUME_SUFFIXES, Volume, open_volume
from mvcnet.tables import decoded, is_packed_table

type MarkSource = ScanSource | Marks

MAX_ANNOTATION_BYTES = 1 << 28
_MAX_TEXT_BYTES = 1 << 24
_MAX_MARKS = 10_000
# Of gzip, NRRD, MetaImage and NIfTI-1.
_VOLUME_STARTS = (b"\x1f\x8b", b"NRRD000", b"ObjectType", b"\x5c\x01\x00\x00")


def read_marks(
    source: MarkSource,
    diameter_mm: float | None = None,
    policy: Policy | None = None,
    names: Sequence[str] = (),
) -> Marks:
    """Read the marks in annotation files, or only those that `names` picks.

    `diameter_mm` serves the marks that have no size of their own.
    """
    names = [names] if isinstance(names, str) else names
    if isinstance(source, Marks):
        return source.picked(names)
    policy = policy or Policy()
    with annotation_files(source, policy) as files:
        marks = _read_files(files, diameter_mm, policy)
    # A PACS sends DICOM marks of all sorts, so those are judged only once they are wanted.
    if marks and all(mark.fault and not isinstance(mark.origin, DicomOrigin) for mark in marks):
        raise no_lesion([(mark, unusable(str(mark.fault))) for mark in marks])
    return Marks(marks, diameter_mm).picked(names)


def _read_files(files: list[ScanFile], diameter_mm: float | None, policy: Policy) -> list[Mark]:
    masks = [file for file in files if file.name.lower().endswith(VOLUME_SUFFIXES)]
    volumes = [open_volume(file, files, policy.limits) for file in masks]
    of_masks = {*map(_identity, chain(masks, *(volume.data_files for volume in volumes)))}
    others = [file for file in files if _identity(file) not in of_masks]
    if sum(file.size for file in others) > MAX_ANNOTATION_BYTES:
        raise refusal(
            Code.BODY_TOO_LARGE, f"The annotations pass {MAX_ANNOTATION_BYTES} bytes in all."
        )
    jobs = [(file.read(), file.name, file.path, diameter_mm, policy.limits) for file in others]
    marks = [mark for found in policy.run_native(_parse, jobs) for mark in found]
    return _at_most(chain(join_segments(marks).values(), _read_masks(volumes, policy.limits)))


def join_segments(marks: Sequence[Mark]) -> dict[Mark, Mark]:
    """Map each mark to itself or, if it is a report's, to the segment that it measures.

    Such a segment is left out in its own right.
    """
    segments = {mark.segment: mark for mark in marks if mark.segment and not mark.lacks_its_segment}
    measured = {mark.segment for mark in marks if mark.lacks_its_segment}
    tracked = _tracked_segments(marks, [segments[key] for key in segments if key not in measured])
    measured |= {segment.segment for segment in tracked.values()}
    joined = {}
    for mark in marks:
        if mark in tracked:  # it does not refer to the SEG, so it is still known by its own file
            joined[mark] = replace(_measured(tracked[mark], mark), segment=None)
        elif mark.lacks_its_segment and mark.segment in segments:
            joined[mark] = _measured(segments[mark.segment], mark)
        elif mark.lacks_its_segment or mark.segment not in measured:
            joined[mark] = mark
    return joined


def _tracked_segments(marks: Sequence[Mark], segments: Sequence[Mark]) -> dict[Mark, Mark]:
    """Pair each of a report's drawn marks with a segment of its finding (PS3.3, C.8.20.4.1)."""
    unpaired = defaultdict(list)
    for segment in segments:
        if segment.tracking_uid and segment.voxels:
            unpaired[_finding(segment)].append(segment)
    drawn = (mark for mark in marks if mark.shapes)
    return {mark: unpaired[_finding(mark)].pop(0) for mark in drawn if unpaired[_finding(mark)]}


def _finding(mark: Mark) -> Hashable:
    """The UID alone is not enough: a finding's parts share it, and so does a later scan's mark."""
    series_uids = mark.origin.series_uids if isinstance(mark.origin, DicomOrigin) else None
    return mark.tracking_uid, mark.tracking_id, series_uids


def _measured(segment: Mark, measurement: Mark) -> Mark:
    return replace(
        segment,
        name=measurement.name or segment.name,
        diameter_mm=measurement.diameter_mm,
        volume_mm3=measurement.volume_mm3,
        tracking_uid=measurement.tracking_uid or segment.tracking_uid,
        terms=(*measurement.terms, *segment.terms, segment.name),
        doubt=None if says_lesion([measurement.name, *measurement.terms]) else segment.doubt,
    )


def _at_most(marks: Iterable[Mark]) -> list[Mark]:
    first = list(islice(marks, _MAX_MARKS + 1))
    if len(first) > _MAX_MARKS:
        raise refusal(
            Code.TOO_MANY_LESIONS, f"There are more than {_MAX_MARKS} marks. Send fewer at once."
        )
    return first


def _identity(file: ScanFile) -> str | int:
    return os.path.realpath(file.path) if file.path else id(file)


def _read_masks(volumes: Sequence[Volume], limits: Limits) -> Iterator[Mark]:
    limits.check_unpacked(sum(volume.layers * math.prod(volume.shape) for volume in volumes))
    cutter = PatchCutter()
    for volume in volumes:
        with refusing_damage(volume.name):
            yield from mask_marks(volume, cutter)


def _parse(
    data: bytes, name: str, path: str | None, diameter_mm: float | None, limits: Limits
) -> list[Mark]:
    with refusing_damage(name):
        if data[128:132] == b"DICM" or data[:2] in (b"\x02\x00", b"\x08\x00"):
            from mvcnet.marks.dicom.opening import dicom_marks

            return dicom_marks(data, name, limits)
        if len(data) > _MAX_TEXT_BYTES:
            raise refusal(
                Code.BODY_TOO_LARGE,
                f"{name!r} is neither DICOM nor a mask, and passes {_MAX_TEXT_BYTES} bytes.",
            )
        if data.startswith(_VOLUME_STARTS):
            raise refusal(
                Code.INVALID_MARK,
                f"If {name!r} is a mask, end its name as one of {', '.join(VOLUME_SUFFIXES)}.",
            )
        if not is_packed_table(data):
            text = decoded(data, name)
            if text.lstrip().startswith("{") or name.lower().endswith(".json"):
                return _at_most(json_marks(text, name))
            if "markups fiducial file" in text[:500].lower() or name.lower().endswith(".fcsv"):
                return _at_most(fcsv_marks(text, name))
            if is_control_point_table(text):
                return _at_most(control_point_marks(data, name))
            _check_may_be_a_table(text.strip(), name)
        return _at_most(table_marks(data, name, diameter_mm, Path(path).parent if path else None))


def _check_may_be_a_table(text: str, name: str) -> None:
    """Any other text would be told only that it lacks a table's columns."""
    if text.startswith("<"):
        cause = "is XML or HTML, from which no marks are read"
    elif not text:
        cause = "is empty"
    elif text.lower().endswith((*VOLUME_SUFFIXES, ".dcm", ".csv", ".json")) and "\n" not in text:
        cause = "holds only the name of a file. With curl, put @ before the name"
    else:
        return
    raise refusal(Code.INVALID_MARK, f"{name!r} {cause}.")
