"""The measurement groups of a TID 1500 report, as marks."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from pydicom import Dataset
from pydicom.config import IGNORE
from pydicom.uid import UID

from mvcnet.marks.mark import Mark, read_one
from mvcnet.marks.origin import DicomOrigin
from mvcnet.marks.screening import doubt_by_category
from mvcnet.marks.shapes.drawn import OPEN_CURVE, Kind, Shape, is_open, kind_by_count
from mvcnet.marks.shapes.parts import unusable

_GROUP, _TRACKING_ID, _FINDING, _SOURCE_SERIES = "125007", "112039", "121071", "121232"
_COMMENT, _FINDING_CATEGORY, _TRACKING_UID = "121106", "276214006", "112040"
# Diameter, long axis and length; and volume. Each in SNOMED CT and in the older SRT.
_DIAMETERS = ("81827009", "M-02550", "103339001", "G-A185", "410668003", "G-D7FE")
_VOLUMES = ("118565006", "G-D705")
_MM_PER_UNIT = {"mm": 1, "cm": 10}
_MM3_PER_UNIT = {"mm3": 1, "cm3": 1000, "ml": 1000, "mL": 1000}
_KINDS: dict[str, Kind] = {
    "POINT": "point",
    "CIRCLE": "circle",
    "ELLIPSE": "ellipse",
    "ELLIPSOID": "ellipse",
}
_CT_CLASSES = "1.2.840.10008.5.1.4.1.1.2"
_COORDINATES = ("SCOORD", "SCOORD3D")
# Cornerstone, which OHIF is built on, puts its tool's name in the tracking identifier. It also
# saves where the label was dragged to, and the handles of a spline.
_CORNERSTONE_TOOL = re.compile(r"cornerstone\w*@[^:]*:(.*)", re.IGNORECASE)
_LABEL_POSITION, _HANDLES, _FREE_TEXT = "TextPosition", "ControlPoints", "CORNERSTONEFREETEXT"


def terms_of(codes: Sequence[Dataset] | None) -> list[str]:
    """List the value and the meaning of each code in a code sequence."""
    terms = []
    for code in codes or ():
        value = code.get("CodeValue") or code.get("LongCodeValue")
        terms += [str(value or ""), str(code.get("CodeMeaning") or "")]
    return terms


def valid_uid(value: object) -> str | None:
    """Give an element's value if it is a UID that another DICOM object may hold."""
    return str(value) if UID(str(value), IGNORE).is_valid else None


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
    for item in _descendants(report):
        if _concept(item) == _GROUP:
            group = _Group(item)
            if group.tool or group.of_type(*_COORDINATES) or group.segments():
                yield _mark(group, series_of)


def _descendants(item: Dataset) -> Iterator[Dataset]:
    for child in item.get("ContentSequence") or []:
        if _concept(child) != _LABEL_POSITION:
            yield child
            yield from _descendants(child)


def _concept(item: Dataset) -> str | None:
    return next(iter(terms_of(item.get("ConceptNameCodeSequence"))), None)


class _Group:
    """All the content items below one measurement group."""

    def __init__(self, group: Dataset) -> None:
        self._items = list(_descendants(group))
        self.tracking_id = self._text(_TRACKING_ID)
        match = _CORNERSTONE_TOOL.match(self.tracking_id)
        self.tool = match[1] if match else ""

    def named(self, *concepts: str) -> list[Dataset]:
        return [item for item in self._items if _concept(item) in concepts]

    def of_type(self, *value_types: str) -> list[Dataset]:
        return [item for item in self._items if item.get("ValueType") in value_types]

    def _text(self, concept: str) -> str:
        return next((str(item.get("TextValue") or "") for item in self.named(concept)), "")

    def name(self) -> str:
        """The user's label, which older versions of OHIF save as a code's meaning."""
        if not self.tool:
            return self.tracking_id
        codes = [terms_of(item.get("ConceptCodeSequence")) for item in self.of_type("CODE")]
        free_texts = (code[1] for code in codes if code[:1] == [_FREE_TEXT])
        return self._text(_COMMENT) or next(free_texts, "") or self.tool

    def terms(self, concept: str) -> list[str]:
        items = self.named(concept)
        return [term for item in items for term in terms_of(item.get("ConceptCodeSequence"))]

    def images(self) -> list[Dataset]:
        items = self.of_type("IMAGE")
        return [image for item in items for image in item.get("ReferencedSOPSequence") or ()]

    def segments(self) -> list[tuple[str, int]]:
        return [
            (str(image.ReferencedSOPInstanceUID), int(image.ReferencedSegmentNumber))
            for image in self.images()
            if "ReferencedSegmentNumber" in image
        ]

    def largest(self, concepts: Sequence[str], per_unit: Mapping[str, int]) -> float | None:
        """Viewers leave a value empty, or write NaN, until they have worked it out."""
        values = [
            float(value.get("NumericValue") or 0) * per_unit.get(_unit(value), 0)
            for item in self.named(*concepts)
            for value in item.get("MeasuredValueSequence") or ()
        ]
        return max((value for value in values if 0 < value < math.inf), default=None)


def _unit(value: Dataset) -> str:
    return next(iter(terms_of(value.get("MeasurementUnitsCodeSequence"))), "")


def _mark(group: _Group, series_of: Mapping[str, str]) -> Mark:
    image_uids = {str(image.get("ReferencedSOPInstanceUID")) for image in group.images()}
    series = {str(item.UID) for item in group.named(_SOURCE_SERIES)}
    series |= {series_of[uid] for uid in image_uids & series_of.keys()}
    frames = [item.get("ReferencedFrameOfReferenceUID") for item in group.of_type("SCOORD3D")]
    frame_uid = next((str(uid) for uid in frames if uid), None)
    name, terms = group.name(), group.terms(_FINDING)
    tracking_uids = (valid_uid(item.get("UID")) for item in group.named(_TRACKING_UID))
    return replace(
        read_one(partial(_placed, group), name),
        terms=terms,
        tracking_uid=next(tracking_uids, None),
        tracking_id=group.tracking_id,
        origin=DicomOrigin(frozenset(series or series_of.values()), frame_uid),
        doubt=doubt_by_category(group.terms(_FINDING_CATEGORY), [name, *terms]),
    )


def _placed(group: _Group) -> Mark:
    diameter_mm = group.largest(_DIAMETERS, _MM_PER_UNIT)
    drawn = _drawn(group)
    if not drawn and not group.segments():
        raise unusable("The report holds no coordinates for it.")
    return Mark(
        group.name(),
        [shape for item in drawn for shape in _shapes(item, group.tool, diameter_mm is not None)],
        diameter_mm=diameter_mm,
        volume_mm3=group.largest(_VOLUMES, _MM3_PER_UNIT),
        segment=None if drawn else group.segments()[0],
    )


def _drawn(group: _Group) -> list[Dataset]:
    """The coordinates that mark a lesion, without those of angles."""
    if "KeyImage" in group.tool and not group.tool.endswith("Point"):
        raise unusable("It marks a whole image.")
    of_angles = {
        id(child)
        for item in group.of_type("NUM")
        if any(_unit(value) in ("deg", "rad") for value in item.get("MeasuredValueSequence") or ())
        for child in _descendants(item)
    }
    drawn = [item for item in group.of_type(*_COORDINATES) if id(item) not in of_angles]
    if "Angle" in group.tool or (of_angles and not drawn and not group.segments()):
        raise unusable("It is an angle.")
    return [item for item in drawn if _concept(item) != _HANDLES] or drawn


def _shapes(item: Dataset, tool: str, has_length: bool) -> list[Shape]:
    is_on_image = item.ValueType == "SCOORD"
    points = np.array(item.GraphicData, float).reshape(-1, 2 if is_on_image else 3)
    kind = _KINDS.get(item.GraphicType, kind_by_count(points, "outline"))
    shape = Shape(kind, points)
    if is_on_image:
        image = item.ContentSequence[0].ReferencedSOPSequence[0]
        frame = int(image.get("ReferencedFrameNumber") or 0) or None
        # SCOORD counts from the first pixel's corner, not from its centre (PS3.3 C.18.6).
        shape = Shape(kind, points - 0.5, str(image.ReferencedSOPInstanceUID), frame)
    if "Arrow" in tool:
        return [replace(shape, kind="point")]
    if _concept(item) == _HANDLES:
        return [replace(shape, kind=kind_by_count(points, "curve"))]
    if "Freehand" in tool and is_open(points):
        raise unusable(OPEN_CURVE)
    if item.GraphicType == "MULTIPOINT" and not has_length:
        return [replace(shape, kind="point", points=point[None]) for point in shape.points]
    return [shape]
