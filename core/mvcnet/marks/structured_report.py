"""The measurement groups of a TID 1500 report, as marks."""

from collections.abc import Iterator, Sequence

import numpy as np
from pydicom import Dataset

from mvcnet.marks.mark import Mark, Origin
from mvcnet.marks.shapes import Kind, Shape, kind_by_count

_GROUP, _TRACKING_ID, _FINDING, _SOURCE_SERIES = "125007", "112039", "121071", "121232"
# Diameter, long axis and length, in SNOMED CT and in the older SRT.
_DIAMETERS = ("81827009", "M-02550", "103339001", "G-A185", "410668003", "G-D7FE")
_MM_PER_UNIT = {"mm": 1, "cm": 10}
_KINDS: dict[str, Kind] = {
    "POINT": "point",
    "CIRCLE": "circle",
    "ELLIPSE": "ellipse",
    "ELLIPSOID": "ellipse",
}
_CT_CLASSES = "1.2.840.10008.5.1.4.1.1.2"


def terms_of(codes: Sequence[Dataset] | None) -> list[str]:
    """List the value and the meaning of each code in a code sequence."""
    return [
        str(code.get(part, "")) for code in codes or () for part in ("CodeValue", "CodeMeaning")
    ]


def evidence_series(report: Dataset) -> Iterator[Dataset]:
    """Yield the item of each series that a report names as its evidence."""
    for keyword in ("CurrentRequestedProcedureEvidenceSequence", "PertinentOtherEvidenceSequence"):
        for study in report.get(keyword, []):
            yield from study.ReferencedSeriesSequence


def report_marks(report: Dataset) -> Iterator[Mark]:
    """Yield a mark for each measurement group that has a place in a scan."""
    series_of = {
        str(image.ReferencedSOPInstanceUID): str(series.SeriesInstanceUID)
        for series in evidence_series(report)
        for image in series.ReferencedSOPSequence
        if _CT_CLASSES
        in (image.ReferencedSOPClassUID, image.ReferencedSOPClassUID.rpartition(".")[0])
    }
    groups = [item for item in _descendants(report) if _concept(item) == _GROUP]
    yield from filter(None, (_mark(list(_descendants(group)), series_of) for group in groups))


def _descendants(item: Dataset) -> Iterator[Dataset]:
    for child in item.get("ContentSequence", []):
        yield child
        yield from _descendants(child)


def _concept(item: Dataset) -> str | None:
    return next(iter(terms_of(item.get("ConceptNameCodeSequence"))), None)


def _mark(items: Sequence[Dataset], series_of: dict[str, str]) -> Mark | None:
    def named(*concepts: str) -> list[Dataset]:
        return [item for item in items if _concept(item) in concepts]

    shapes = [_shape(item) for item in items if item.get("ValueType") in ("SCOORD", "SCOORD3D")]
    images = [item.ReferencedSOPSequence[0] for item in items if item.get("ValueType") == "IMAGE"]
    segments = [
        (str(image.ReferencedSOPInstanceUID), int(image.ReferencedSegmentNumber))
        for image in images
        if "ReferencedSegmentNumber" in image
    ]
    if not shapes and not segments:
        return None
    diameters = [
        float(value.NumericValue) * _MM_PER_UNIT[unit]
        for item in named(*_DIAMETERS)
        for value in item.get("MeasuredValueSequence") or ()
        if (unit := value.MeasurementUnitsCodeSequence[0].CodeValue) in _MM_PER_UNIT
    ]
    series = {str(item.UID) for item in named(_SOURCE_SERIES)}
    image_uids = {image.ReferencedSOPInstanceUID for image in images}
    series |= {series_of[uid] for uid in image_uids & series_of.keys()}
    in_space = [item for item in items if item.get("ValueType") == "SCOORD3D"]
    frames = [str(item.ReferencedFrameOfReferenceUID) for item in in_space]
    return Mark(
        next((str(item.TextValue) for item in named(_TRACKING_ID)), ""),
        shapes,
        max(diameters, default=None),
        [term for item in named(_FINDING) for term in terms_of(item.get("ConceptCodeSequence"))],
        Origin(frozenset(series or series_of.values()), next(iter(frames), None)),
        None if shapes else segments[0],
    )


def _shape(item: Dataset) -> Shape:
    on_image = item.ValueType == "SCOORD"
    points = np.array(item.GraphicData, float).reshape(-1, 2 if on_image else 3)
    kind = _KINDS.get(item.GraphicType, kind_by_count(points))
    if not on_image:
        return Shape(kind, points)
    image = item.ContentSequence[0].ReferencedSOPSequence[0]
    frame = image.get("ReferencedFrameNumber")
    # SCOORD counts from the first pixel's corner, not from its centre (PS3.3 C.18.6).
    return Shape(
        kind, points - 0.5, str(image.ReferencedSOPInstanceUID), int(frame) if frame else None
    )
