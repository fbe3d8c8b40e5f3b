"""The segments of a DICOM SEG, as marks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydicom import Dataset

from mvcnet.geometry import Array, is_sound
from mvcnet.marks.dicom.segment_frames import frames_of
from mvcnet.marks.dicom.structured_report import terms_of, valid_uid
from mvcnet.marks.mark import EMPTY, Mark
from mvcnet.marks.origin import DicomOrigin
from mvcnet.marks.screening import doubt_by_category
from mvcnet.marks.shapes.voxels import Patch, PatchCutter, Voxels
from mvcnet.scan import Limits


@dataclass
class _Found:
    """What the frames so far hold of one segment."""

    patches: list[Patch] = field(default_factory=list)
    pixel_steps_lps_mm: list[Array] = field(default_factory=list)
    step_mm: float | None = None
    has_values: bool = False


def segment_marks(seg: Dataset, name: str, limits: Limits) -> Iterator[Mark]:
    """Yield a mark for each segment of a binary, fractional or label map SEG."""
    found = _read_frames(seg, name, limits)
    series_uids = [str(item.SeriesInstanceUID) for item in seg.get("ReferencedSeriesSequence", [])]
    origin = DicomOrigin(frozenset(series_uids), str(seg.get("FrameOfReferenceUID", "unknown")))
    for segment in seg.SegmentSequence:
        number, label = int(segment.SegmentNumber), str(segment.get("SegmentLabel") or "")
        if number == _background(seg):
            continue
        terms = terms_of(segment.get("SegmentedPropertyTypeCodeSequence"))
        category = terms_of(segment.get("SegmentedPropertyCategoryCodeSequence"))
        fault = _fault(found[number])
        yield Mark(
            label,
            voxels=None if fault else _voxels(found[number]),
            terms=terms,
            origin=origin,
            segment=(str(seg.SOPInstanceUID), number),
            tracking_uid=valid_uid(segment.get("TrackingUID")),
            tracking_id=str(segment.get("TrackingID") or ""),
            fault=fault,
            doubt=doubt_by_category(category, [label, *terms]),
        )


def _background(seg: Dataset) -> int | None:
    """A label map describes its background as a segment."""
    return int(seg.get("PixelPaddingValue") or 0) if seg.SegmentationType == "LABELMAP" else None


def _read_frames(seg: Dataset, name: str, limits: Limits) -> dict[int, _Found]:
    least = 1.0
    # Some writers store a plain mask's ones, and state 255 as the maximum all the same.
    if seg.SegmentationType == "FRACTIONAL" and any(
        pixels.max() > 1 for pixels in frames_of(seg, name, limits)
    ):
        least = max(least, int(seg.MaximumFractionalValue) / 2)
    found: dict[int, _Found] = defaultdict(_Found)
    frames, cutter, background = frames_of(seg, name, limits), PatchCutter(), _background(seg)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, frames, strict=True):
        if not (pixels != (background or 0)).any():
            continue
        position, steps, step_mm = _geometry(seg, groups)
        if background is not None:
            patches = dict(cutter.cut_labels(pixels, position, steps, background))
        else:
            identity = _functional_group(seg, groups, "SegmentIdentificationSequence")
            number, marked = int(identity.ReferencedSegmentNumber), pixels >= least
            found[number].has_values = True
            patches = {number: cutter.cut(marked, position, steps)} if marked.any() else {}
        for number, patch in patches.items():
            found[number].patches.append(patch)
            found[number].pixel_steps_lps_mm.append(steps)
            found[number].step_mm = step_mm
    return found


def _geometry(seg: Dataset, groups: Dataset) -> tuple[Array, Array, float | None]:
    """A frame's position, its steps to the next column and row, and its stated one in depth."""
    measures = _functional_group(seg, groups, "PixelMeasuresSequence")
    cosines = _functional_group(seg, groups, "PlaneOrientationSequence").ImageOrientationPatient
    place = _functional_group(seg, groups, "PlanePositionSequence").ImagePositionPatient
    position = np.array(place, float).reshape(3)
    spacing_mm = np.array(measures.PixelSpacing, float).reshape(2, 1)
    steps = np.array(cosines, float).reshape(2, 3) * spacing_mm[::-1]
    if not is_sound(position, steps):
        raise ValueError("a frame has no sound geometry")
    stated = measures.get("SpacingBetweenSlices") or measures.get("SliceThickness") or 0
    step_mm = abs(float(stated))
    return position, steps, step_mm if 1e-3 < step_mm < 1e3 else None


def _functional_group(seg: Dataset, frame_groups: Dataset, keyword: str) -> Any:
    """A frame's own item of a functional group, or else the one that all frames share."""
    return (frame_groups.get(keyword) or seg.SharedFunctionalGroupsSequence[0][keyword].value)[0]


def _fault(found: _Found) -> str | None:
    if not found.patches:
        return "None of its values reaches half the maximum." if found.has_values else EMPTY
    if np.ptp(found.pixel_steps_lps_mm, axis=0).max() > 1e-3:
        return "Its frames differ in direction or in pixel size."
    return None


def _voxels(found: _Found) -> Voxels:
    return Voxels(found.patches, found.pixel_steps_lps_mm[0], found.step_mm)
