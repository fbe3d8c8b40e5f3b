"""DICOM SEG and RTSTRUCT, and the choice among the DICOM kinds."""

import io
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, longest_chord
from mvcnet.marks.mark import Mark, Origin
from mvcnet.marks.shapes import Shape, kind_by_count
from mvcnet.marks.structured_report import report_marks, terms_of

_PIXEL_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)])


def dicom_marks(data: bytes, name: str) -> list[Mark]:
    """Read the marks of a SEG, RTSTRUCT or SR file."""
    dataset = pydicom.dcmread(io.BytesIO(data), force=True)
    readers = {"SEG": _segments, "RTSTRUCT": _structures, "SR": report_marks}
    if dataset.Modality not in readers:
        raise refusal(
            Code.INVALID_MARK, f"{name!r} is {dataset.Modality[:16]}, not SEG, RTSTRUCT or SR."
        )
    return list(readers[dataset.Modality](dataset))


def _functional_group(seg: Dataset, frame_groups: Dataset, keyword: str) -> Any:
    """A frame's own item of a functional group, or else the one that all frames share."""
    return (frame_groups.get(keyword) or seg.SharedFunctionalGroupsSequence[0][keyword].value)[0]


def _segments(seg: Dataset) -> Iterator[Mark]:
    """Each segment's centroid, and its longest diameter within a frame, between pixel corners."""
    sums: dict[int, Array] = defaultdict(lambda: np.zeros(4))
    longest: dict[int, float] = defaultdict(float)
    for groups, pixels in zip(seg.PerFrameFunctionalGroupsSequence, iter_pixels(seg), strict=True):
        macro = partial(_functional_group, seg, groups)
        if not pixels.any():
            continue
        if seg.SegmentationType == "LABELMAP":
            masks = {int(number): pixels == number for number in np.unique(pixels) if number}
        else:
            half = seg.MaximumFractionalValue / 2 if seg.SegmentationType == "FRACTIONAL" else 0
            masks = {macro("SegmentIdentificationSequence").ReferencedSegmentNumber: pixels > half}
        origin = np.array(macro("PlanePositionSequence").ImagePositionPatient, float)
        cosines = np.array(macro("PlaneOrientationSequence").ImageOrientationPatient, float)
        spacing_mm = np.array(macro("PixelMeasuresSequence").PixelSpacing, float)
        steps = cosines.reshape(2, 3) * spacing_mm[::-1, None]
        for number, mask in masks.items():
            marked = np.argwhere(mask)[:, ::-1]
            if len(marked):
                sums[number] += len(marked) * np.append(origin + marked.mean(axis=0) @ steps, 1)
                turns = np.flatnonzero(np.diff(marked[:, 1]))
                row_ends = marked[np.concatenate([[0, -1], turns, turns + 1])]
                corners = (row_ends[:, None] + _PIXEL_CORNERS).reshape(-1, 2)
                longest[number] = max(longest[number], longest_chord(corners @ steps))
    referenced = seg.get("ReferencedSeriesSequence", [])
    series = frozenset(str(item.SeriesInstanceUID) for item in referenced)
    for segment in seg.SegmentSequence:
        number = segment.SegmentNumber
        if number in sums:
            yield Mark(
                str(segment.get("SegmentLabel", "")),
                [Shape("point", sums[number][None, :3] / sums[number][3])],
                longest[number],
                terms_of(segment.get("SegmentedPropertyTypeCodeSequence")),
                Origin(series, str(seg.get("FrameOfReferenceUID", "unknown"))),
                (str(seg.SOPInstanceUID), number),
            )


def _structures(structures: Dataset) -> Iterator[Mark]:
    contours = {
        roi.ReferencedROINumber: roi.get("ContourSequence") for roi in structures.ROIContourSequence
    }
    codes = {
        observation.ReferencedROINumber: observation.get("RTROIIdentificationCodeSequence")
        for observation in structures.get("RTROIObservationsSequence", [])
    }
    series = frozenset(
        str(item.SeriesInstanceUID)
        for frame in structures.get("ReferencedFrameOfReferenceSequence", [])
        for study in frame.get("RTReferencedStudySequence", [])
        for item in study.get("RTReferencedSeriesSequence", [])
    )
    for roi in structures.StructureSetROISequence:
        items = contours.get(roi.ROINumber) or []
        drawn = [np.array(item.ContourData, float).reshape(-1, 3) for item in items]
        if drawn:
            yield Mark(
                str(roi.get("ROIName", "")),
                [Shape(kind_by_count(points), points) for points in drawn],
                terms=terms_of(codes.get(roi.ROINumber)),
                origin=Origin(series, str(roi.ReferencedFrameOfReferenceUID)),
            )
