"""The structures of a DICOM RTSTRUCT, as marks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydicom import Dataset

from mvcnet.geometry import Array
from mvcnet.marks.dicom.structured_report import terms_of
from mvcnet.marks.mark import EMPTY, Mark, read_one
from mvcnet.marks.origin import DicomOrigin
from mvcnet.marks.screening import says_lesion
from mvcnet.marks.shapes.drawn import OPEN_CURVE, Shape, is_open, kind_by_count
from mvcnet.marks.shapes.parts import unusable

# Values of RTROIInterpretedType (PS3.3 C.8.8.8.1).
_NEVER_LESIONS = (
    "EXTERNAL", "SUPPORT", "FIXATION", "BOLUS", "ISOCENTER", "REGISTRATION", "PTV", "CTV",
    "TREATED_VOLUME", "IRRAD_VOLUME", "DOSE_REGION", "DOSE_MEASUREMENT", "CONTRAST_AGENT",
    "BRACHY_CHANNEL", "BRACHY_ACCESSORY", "BRACHY_SRC_APP", "BRACHY_CHNL_SHLD", "DEVICE",
)  # fmt: skip
# Programs also give these to whatever is drawn: OHIF calls every structure an ORGAN.
_SELDOM_LESIONS = ("ORGAN", "OAR", "AVOIDANCE", "CONTROL", "MARKER")


def structure_marks(structures: Dataset) -> Iterator[Mark]:
    """Yield a mark for each structure of a structure set."""
    contours: dict[int, list[Dataset]] = defaultdict(list)
    for item in structures.ROIContourSequence:
        contours[item.ReferencedROINumber] += item.get("ContourSequence") or []
    observations = {
        item.get("ReferencedROINumber"): item
        for item in structures.get("RTROIObservationsSequence", [])
    }
    types = {number: str(o.get("RTROIInterpretedType") or "") for number, o in observations.items()}
    rois = structures.StructureSetROISequence
    types_differ = len({types.get(roi.ROINumber, "") for roi in rois}) > 1
    for roi in rois:
        name, roi_type = str(roi.get("ROIName") or ""), types.get(roi.ROINumber)
        observation = observations.get(roi.ROINumber, Dataset())
        terms = terms_of(observation.get("RTROIIdentificationCodeSequence"))
        is_doubted = roi_type in _NEVER_LESIONS or (
            roi_type in _SELDOM_LESIONS and types_differ and not says_lesion([name, *terms])
        )
        yield replace(
            read_one(partial(_drawn, name, contours[roi.ROINumber]), name),
            terms=terms,
            origin=_origin(structures, str(roi.get("ReferencedFrameOfReferenceUID", "unknown"))),
            doubt=f"Its type is {roi_type}." if is_doubted else None,
        )


def _origin(structures: Dataset, frame_uid: str) -> DicomOrigin:
    frames = structures.get("ReferencedFrameOfReferenceSequence", [])
    own_frames = [frame for frame in frames if frame.get("FrameOfReferenceUID") == frame_uid]
    series = [
        item
        for frame in own_frames or frames
        for study in frame.get("RTReferencedStudySequence", [])
        for item in study.get("RTReferencedSeriesSequence", [])
    ]
    series = series or structures.get("ReferencedSeriesSequence", [])  # where OHIF names it
    return DicomOrigin(frozenset(str(item.SeriesInstanceUID) for item in series), frame_uid)


def _drawn(name: str, contours: Sequence[Dataset]) -> Mark:
    shapes = []
    has_open_curve = False
    for contour in contours:
        points, geometry = _points(contour), str(contour.get("ContourGeometricType"))
        if geometry == "POINT":
            shapes += [Shape("point", point[None]) for point in points]
        elif geometry.startswith("OPEN") and is_open(points):
            has_open_curve = True
        elif len(points):
            kind = kind_by_count(points, "xor_contour" if geometry.endswith("XOR") else "contour")
            shapes.append(Shape(kind, points))
    if not shapes:
        raise unusable(OPEN_CURVE if has_open_curve else EMPTY)
    # A mask's tips and specks come out as contours of one or two points.
    return Mark(name, [shape for shape in shapes if shape.encloses] or shapes)


def _points(contour: Dataset) -> Array:
    """From the raw text, since explicit VR stores a contour of over 64 KiB as UN (PS3.5 6.2.2)."""
    text = contour.get_item("ContourData").value if "ContourData" in contour else None
    values = text.rstrip(b" \0").split(b"\\") if text else []
    return np.array([float(value) for value in values]).reshape(-1, 3)
