"""Reads annotation files of any kind, and joins an SR's marks to the SEG that they refer to."""

import struct
from dataclasses import replace
from typing import TypeAlias

from mvcnet.errors import Code, refusal
from mvcnet.marks.mark import Mark, Marks
from mvcnet.marks.text_formats import text_marks
from mvcnet.scan import Policy, ScanSource
from mvcnet.scan.opening import scan_files

MarkSource: TypeAlias = "ScanSource | Marks"

MAX_ANNOTATION_BYTES = 1 << 28
_MAX_TEXT_BYTES = 1 << 24
# What libraries raise on a file that lacks what its kind promises.
_MALFORMED = (
    ArithmeticError, AttributeError, EOFError, LookupError, OSError, RuntimeError, StopIteration,
    TypeError, ValueError, struct.error,
)  # fmt: skip


def read_marks(
    source: MarkSource, diameter_mm: float | None = None, policy: Policy | None = None
) -> Marks:
    """Read the marks in annotation files. `diameter_mm` serves those that have no size."""
    if isinstance(source, Marks):
        return source
    policy, files = policy or Policy(), list(scan_files(source))
    if sum(file.size for file in files) > MAX_ANNOTATION_BYTES:
        raise refusal(
            Code.BODY_TOO_LARGE, f"The annotations pass {MAX_ANNOTATION_BYTES} bytes in all."
        )
    jobs = [(file.read(), file.name, diameter_mm) for file in files]
    marks = [mark for found in policy.run_native(_parse, jobs) for mark in found]
    segments = {mark.segment: mark for mark in marks if mark.segment and mark.shapes}
    referred = {mark.segment for mark in marks if not mark.shapes}
    joined = [
        _joined(mark, segments.get(mark.segment)) if mark.segment and not mark.shapes else mark
        for mark in marks
        if not (mark.shapes and mark.segment and mark.segment in referred)
    ]
    return Marks(joined, diameter_mm)


def _joined(measured: Mark, segment: Mark | None) -> Mark:
    if segment is None:
        return measured
    return replace(
        segment,
        name=measured.name or segment.name,
        diameter_mm=measured.diameter_mm or segment.diameter_mm,
        terms=(*measured.terms, *segment.terms, segment.name),
    )


def _parse(data: bytes, name: str, diameter_mm: float | None) -> list[Mark]:
    try:
        if data[128:132] == b"DICM" or data[:2] in (b"\x02\x00", b"\x08\x00"):
            from mvcnet.marks.dicom_formats import dicom_marks

            return dicom_marks(data, name)
        if len(data) > _MAX_TEXT_BYTES:
            raise refusal(
                Code.BODY_TOO_LARGE, f"{name!r} is not DICOM, and passes {_MAX_TEXT_BYTES} bytes."
            )
        return text_marks(data, name, diameter_mm)
    except _MALFORMED as error:
        raise refusal(
            Code.INVALID_MARK,
            f"{name!r} is damaged, or lacks a part that its format needs. Save it again.",
        ) from error
