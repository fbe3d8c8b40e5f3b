"""A diagnosis as a Measurement Report (PS3.16, TID 1500), with a TID 1410 group a lesion."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.uid import Comprehensive3DSRStorage

from mvcnet.model import Coded, Manifest
from mvcnet.model.wording import Attribute, shown_probability
from mvcnet.reports.dicom.elements import concept, decimals, item, long_string, plain_text
from mvcnet.reports.dicom.lesions import RESEARCH_ONLY, ReportedLesion
from mvcnet.reports.dicom.series import MANUFACTURER, ResultSeries, derived_uid
from mvcnet.scan.dicom.frames import Frame
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import LesionResult

_OWN_SCHEME = "99MVCNET"
_CONTAINS, _MODIFIER, _CONTEXT = "CONTAINS", "HAS CONCEPT MOD", "HAS OBS CONTEXT"

_TITLE = concept("126000", "DCM", "Imaging Measurement Report")
_LANGUAGE = concept("121049", "DCM", "Language of Content Item and Descendants")
_ENGLISH = concept("en", "RFC5646", "English")
_OBSERVER_TYPE = concept("121005", "DCM", "Observer Type")
_DEVICE = concept("121007", "DCM", "Device")
_DEVICE_UID = concept("121012", "DCM", "Device Observer UID")
_DEVICE_NAME = concept("121013", "DCM", "Device Observer Name")
_PROCEDURE = concept("121058", "DCM", "Procedure reported")
_CT = concept("25045-6", "LN", "CT unspecified body region")
_MEASUREMENTS = concept("126010", "DCM", "Imaging Measurements")
_GROUP = concept("125007", "DCM", "Measurement Group")
_TRACKING_ID = concept("112039", "DCM", "Tracking Identifier")
_TRACKING_UID = concept("112040", "DCM", "Tracking Unique Identifier")
_FINDING = concept("121071", "DCM", "Finding")
_FINDING_SITE = concept("363698007", "SCT", "Finding Site")
_ALGORITHM_NAME = concept("111001", "DCM", "Algorithm Name")
_ALGORITHM_VERSION = concept("111003", "DCM", "Algorithm Version")
_IMAGE_REGION = concept("111030", "DCM", "Image Region")
_SOURCE = concept("260753009", "SCT", "Source")
_SOURCE_OF_MEASUREMENT = concept("121112", "DCM", "Source of Measurement")
_DIAMETER = concept("81827009", "SCT", "Diameter")
_LONG_AXIS = concept("103339001", "SCT", "Long axis")
_SHORT_AXIS = concept("103340004", "SCT", "Short axis")
_VOLUME = concept("118565006", "SCT", "Volume")
_ATTENUATION = concept("112031", "DCM", "Attenuation Coefficient")
_DERIVATION = concept("121401", "DCM", "Derivation")
_MEAN = concept("373098007", "SCT", "Mean")
_METHOD = concept("370129005", "SCT", "Measurement Method")
_PROBABILITY = concept("122157", "DCM", "Probability")
_COMMENT = concept("121106", "DCM", "Comment")
_MILLIMETRE = concept("mm", "UCUM", "millimeter")
_CUBIC_MILLIMETRE = concept("mm3", "UCUM", "cubic millimeter")
_HOUNSFIELD = concept("[hnsf'U]", "UCUM", "Hounsfield unit")
_NO_UNITS = concept("1", "UCUM", "no units")


def structured_report(
    lesions: Sequence[ReportedLesion], scan: DicomScan, series: ResultSeries
) -> Dataset:
    """Write each lesion's place, sizes, probabilities and attributes."""
    manifest = series.manifest
    centers = [np.array(lesion.result.center_lps_mm) for lesion in lesions]
    frames = [scan.frames[scan.grid.nearest_slice(center)[0]] for center in centers]
    groups = [_group(*pair, series) for pair in zip(lesions, frames, strict=True)]
    images = series.references(frames, "ReferencedSOPSequence")
    study = item(StudyInstanceUID=series.source.StudyInstanceUID, ReferencedSeriesSequence=images)
    return series.new_object(
        "report",
        SOPClassUID=Comprehensive3DSRStorage,
        CodingSchemeIdentificationSequence=_private_schemes(manifest),
        ReferencedPerformedProcedureStepSequence=[],
        PerformedProcedureCodeSequence=[],
        CurrentRequestedProcedureEvidenceSequence=[study],
        CompletionFlag="COMPLETE",
        VerificationFlag="UNVERIFIED",
        PreliminaryFlag="PRELIMINARY",
        ValueType="CONTAINER",
        ConceptNameCodeSequence=_TITLE,
        ContinuityOfContent="SEPARATE",
        ContentTemplateSequence=_template("1500"),
        ContentSequence=[
            _code(_MODIFIER, _LANGUAGE, _ENGLISH),
            _code(_CONTEXT, _OBSERVER_TYPE, _DEVICE),
            _content(_CONTEXT, "UIDREF", _DEVICE_UID, UID=derived_uid(manifest.fingerprint)),
            _text(_CONTEXT, _DEVICE_NAME, MANUFACTURER),
            _code(_MODIFIER, _PROCEDURE, _CT),
            _container(_MEASUREMENTS, groups),
        ],
    )


def _private_schemes(manifest: Manifest) -> list[Dataset]:
    """A report declares each scheme that is not a registered one (PS3.3, 8.2)."""
    codes = [manifest.finding, manifest.finding_site, *(a.code for a in manifest.attributes)]
    schemes = {code.scheme for code in codes if code and code.scheme.startswith("99")}
    own = item(CodingSchemeDesignator=_OWN_SCHEME, CodingSchemeName="mvcnet's own codes")
    return [own, *(item(CodingSchemeDesignator=name) for name in sorted(schemes - {_OWN_SCHEME}))]


def _group(lesion: ReportedLesion, frame: Frame, series: ResultSeries) -> Dataset:
    manifest, result = series.manifest, lesion.result
    numbers = [*_sizes(result), *_probabilities(result), *_attributes(result, manifest)]
    if numbers:
        # Cornerstone3D, and so OHIF, looks for a group's place under its first number.
        place = _point("INFERRED FROM", _SOURCE_OF_MEASUREMENT, result, frame, series)
        numbers[0].ContentSequence = [*numbers[0].get("ContentSequence", ()), place]
    sites = [_code(_MODIFIER, _FINDING_SITE, lesion.finding_site)] if lesion.finding_site else []
    children = [
        _text(_CONTEXT, _TRACKING_ID, lesion.name),
        _content(_CONTEXT, "UIDREF", _TRACKING_UID, UID=lesion.tracking_uid),
        _code(_CONTAINS, _FINDING, lesion.finding),
        _point(_CONTAINS, _IMAGE_REGION, result, frame, series),
        *sites,
        _text(_MODIFIER, _ALGORITHM_NAME, manifest.name),
        _text(_MODIFIER, _ALGORITHM_VERSION, manifest.fingerprint[:12]),
        *numbers,
        _text(_CONTAINS, _COMMENT, lesion.outcome),
        _text(_CONTAINS, _COMMENT, f"{RESEARCH_ONLY} {manifest.description}"),
    ]
    return _container(_GROUP, children, ContentTemplateSequence=_template("1410"))


def _sizes(result: LesionResult) -> Iterator[Dataset]:
    if result.diameter_mm is not None:
        yield _number(_DIAMETER, result.diameter_mm, _MILLIMETRE)
    measured = result.measured
    if measured:
        yield _number(_LONG_AXIS, measured.diameter_mm, _MILLIMETRE)
        yield _number(_SHORT_AXIS, measured.short_axis_mm, _MILLIMETRE)
        yield _number(_VOLUME, measured.volume_mm3, _CUBIC_MILLIMETRE)
        mean = _code(_MODIFIER, _DERIVATION, _MEAN)
        yield _number(_ATTENUATION, measured.mean_hu, _HOUNSFIELD, mean)


def _probabilities(result: LesionResult) -> Iterator[Dataset]:
    for name, share in (result.probabilities or {}).items():
        method = _code(_MODIFIER, _METHOD, _own_code("C", name, f"Model's class: {name}"))
        yield _number(_PROBABILITY, shown_probability(share), _NO_UNITS, method)


def _attributes(result: LesionResult, manifest: Manifest) -> Iterator[Dataset]:
    """A standard name such as Malignancy must not pass for a finding, so each has its method."""
    values = result.attributes or {}
    for attribute in manifest.attributes:
        if attribute.name in values:
            name = attribute.code or _own_code("A", attribute.name, attribute.name)
            span = "{:g}:{:g}".format(*attribute.scale)
            unit = concept(f"{{{span}}}", "UCUM", f"range: {span}")
            method = _code(_MODIFIER, _METHOD, _rating_method(attribute))
            yield _number(name, round(values[attribute.name], 1), unit, method)


def _rating_method(attribute: Attribute) -> Coded:
    (low, high), (low_word, high_word) = attribute.scale, attribute.ends
    meaning = f"Predicted rating: {low:g} {low_word}, {high:g} {high_word}"
    return _own_code("R", meaning, meaning)


def _own_code(prefix: str, name: str, meaning: str) -> Coded:
    value = f"{prefix}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"
    return concept(value, _OWN_SCHEME, long_string(meaning).strip() or value)


def _point(
    relationship: str, name: Coded, result: LesionResult, frame: Frame, series: ResultSeries
) -> Dataset:
    reference = series.reference(frame, ReferencedFrameNumber=frame.number)
    return _content(
        relationship,
        "SCOORD",
        name,
        GraphicType="POINT",
        # SCOORD counts from the first pixel's corner.
        GraphicData=[coordinate + 0.5 for coordinate in result.center_pixel or ()],
        ContentSequence=[
            _content("SELECTED FROM", "IMAGE", _SOURCE, ReferencedSOPSequence=[reference])
        ],
    )


def _number(name: Coded, value: float, unit: Coded, *modifiers: Dataset) -> Dataset:
    measured = item(NumericValue=decimals([value])[0], MeasurementUnitsCodeSequence=unit)
    children = list(modifiers) or None
    return _content(
        _CONTAINS, "NUM", name, MeasuredValueSequence=[measured], ContentSequence=children
    )


def _container(name: Coded, children: list[Dataset], **values: Any) -> Dataset:
    values |= {"ContinuityOfContent": "SEPARATE", "ContentSequence": children}
    return _content(_CONTAINS, "CONTAINER", name, **values)


def _code(relationship: str, name: Coded, value: Coded) -> Dataset:
    return _content(relationship, "CODE", name, ConceptCodeSequence=value)


def _text(relationship: str, name: Coded, text: str) -> Dataset:
    return _content(relationship, "TEXT", name, TextValue=plain_text(text))


def _content(relationship: str, value_type: str, name: Coded, **values: Any) -> Dataset:
    return item(
        RelationshipType=relationship, ValueType=value_type, ConceptNameCodeSequence=name, **values
    )


def _template(identifier: str) -> list[Dataset]:
    return [item(MappingResource="DCMR", TemplateIdentifier=identifier)]
