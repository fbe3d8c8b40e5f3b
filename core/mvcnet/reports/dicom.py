"""A diagnosis as DICOM: a TID 1500 report, a key image for each lesion, and their outlines."""

import base64
import hashlib
import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydicom import Dataset
from pydicom.errors import BytesLengthException
from pydicom.sr.coding import Code as Concept

from mvcnet import __version__
from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region, format_point
from mvcnet.model import Manifest
from mvcnet.model.wording import shown_probabilities, shown_probability
from mvcnet.reports.preview import lesion_picture
from mvcnet.reports.segmentation import Segment, long_string, segmentation
from mvcnet.scan import Scan
from mvcnet.schema import Diagnosis, DicomFile, LesionResult, ReportKind

MANUFACTURER = "mvcnet"
RESEARCH_ONLY = "For research only. Not a medical device. No person has verified this result."

_SCHEME = "99MVCNET"
_UTF8 = "ISO_IR 192"
_SERIES_NUMBERS = {"report": 9900, "key image": 9901, "segmentation": 9902}
_NODULE, _LESION = Concept("27925004", "SCT", "Nodule"), Concept("52988006", "SCT", "Lesion")
_LUNG = Concept("39607008", "SCT", "Lung")
_DIAMETER = Concept("81827009", "SCT", "Diameter")
_LONG_AXIS = Concept("103339001", "SCT", "Long axis")
_SHORT_AXIS = Concept("103340004", "SCT", "Short axis")
_VOLUME = Concept("118565006", "SCT", "Volume")
_CUBIC_MILLIMETRE = Concept("mm3", "UCUM", "cubic millimeter")
_PROBABILITY = Concept("122157", "DCM", "Probability")
_COMMENT = Concept("121106", "DCM", "Comment")
_MILLIMETRE, _NO_UNITS = Concept("mm", "UCUM", "millimeter"), Concept("1", "UCUM", "no units")
_CT = Concept("25045-6", "LN", "CT unspecified body region")
# highdicom needs these, and de-identified images lack them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
_MALFORMED = AttributeError, TypeError, ValueError, BytesLengthException, NotImplementedError
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")


@dataclass(frozen=True)
class Report:
    """One DICOM object: the dataset for a PACS, and its file for a caller."""

    kind: ReportKind
    dataset: Dataset
    file: bytes

    def as_file(self) -> DicomFile:
        """Encode it for a JSON reply."""
        data = base64.b64encode(self.file).decode()
        return DicomFile(kind=self.kind, sop_instance_uid=self.dataset.SOPInstanceUID, data=data)


def build_reports(
    diagnosis: Diagnosis,
    manifest: Manifest,
    regions: Sequence[Region],
    images: Sequence[Dataset],
    scan: Scan,
) -> list[Report]:
    """Write the structured report of a diagnosis, a key image for each lesion, and a SEG.

    The same lesions and model give the same UIDs, so a PACS keeps one copy.
    """
    places = [
        (x.id, np.round(x.center_lps_mm, 2).tolist(), x.diameter_mm) for x in diagnosis.lesions
    ]
    seed = repr((diagnosis.scan.series_uid, diagnosis.model.fingerprint, places))
    try:
        sources = list(map(_completed, images))
        reports = [_written("report", _report(diagnosis, manifest, sources, seed))]
        for number, parts in enumerate(zip(diagnosis.lesions, regions, sources, strict=True), 1):
            reports.append(_written("key_image", _key_image(*parts, manifest, number, seed)))
        return reports + _outlines(diagnosis, manifest, scan, seed)
    except _MALFORMED as error:
        raise refusal(
            Code.REPORT_NEEDS_DICOM,
            "The scan's patient or study tags are malformed, so no report can be filed under them.",
        ) from error


def _outlines(diagnosis: Diagnosis, manifest: Manifest, scan: Scan, seed: str) -> list[Report]:
    """The SEG, if a lesion has an outline and the images have all that a SEG must refer to."""
    segments = [
        Segment(lesion, _finding(lesion, manifest), _uid(seed, "lesion", number))
        for number, lesion in enumerate(diagnosis.lesions)
        if lesion.outline and lesion.measured
    ]
    if not segments:
        return []
    try:
        identity = _common(seed, "segmentation", 1)
        dataset = segmentation(segments, manifest, scan, _completed, identity)
        return [_written("segmentation", dataset)]
    except _MALFORMED:  # a report asks less of the images, and is still of use
        return []


def _finding(lesion: LesionResult, manifest: Manifest) -> Concept:
    is_nodule = manifest.applicability.lesion_kind == "lung nodule" and not lesion.abstained
    return _NODULE if is_nodule else _LESION


def _uid(seed: str, *role: object) -> str:
    return f"2.25.{int.from_bytes(hashlib.sha256(repr((seed, role)).encode()).digest()[:16])}"


def _completed(image: Dataset) -> Dataset:
    missing = [keyword for keyword in _NEEDED if not image.get(keyword)]
    if missing:
        raise refusal(
            Code.REPORT_NEEDS_DICOM, f"The scan has no {missing[0]}, which a report must refer to."
        )
    for keyword in _MAY_BE_EMPTY:
        image.setdefault(keyword, "")
    # A name keeps the bytes of its own character set until it is made text again.
    for element in image.iterall():
        if element.VR == "PN" and element.VM == 1:
            element.value = str(element.value)
    image.SpecificCharacterSet = _UTF8
    return image


def _written(kind: ReportKind, dataset: Dataset) -> Report:
    """Some malformed tags show only in writing, and must be refused before anything is sent."""
    dataset.SpecificCharacterSet = _UTF8
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return Report(kind, dataset, buffer.getvalue())


def _outcome(lesion: LesionResult) -> str:
    if lesion.abstained:
        return f"No answer: {lesion.abstained.message}"
    shares = shown_probabilities(lesion.probabilities or {})
    return f"Model output: {lesion.suspicion or lesion.label} ({shares})"


def _common(seed: str, kind: str, number: int) -> dict[str, Any]:
    return {
        "series_instance_uid": _uid(seed, kind),
        "series_number": _SERIES_NUMBERS[kind],
        "sop_instance_uid": _uid(seed, kind, number),
        "instance_number": number,
        "manufacturer": MANUFACTURER,
        "software_versions": __version__,
        "series_description": f"mvcnet {kind} (research only)",
    }


def _report(
    diagnosis: Diagnosis, manifest: Manifest, sources: Sequence[Dataset], seed: str
) -> Dataset:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=_uid(manifest.fingerprint), name=MANUFACTURER
    )
    observer = hd.sr.ObserverContext(hd.sr.CodedConcept("121007", "DCM", "Device"), device)
    content = hd.sr.MeasurementReport(
        observation_context=hd.sr.ObservationContext(observer_device_context=observer),
        procedure_reported=_CT,
        imaging_measurements=[
            _group(lesion, source, manifest, _uid(seed, "lesion", number))
            for number, (lesion, source) in enumerate(zip(diagnosis.lesions, sources, strict=True))
        ],
    )
    return hd.sr.Comprehensive3DSR(
        evidence=list({source.SOPInstanceUID: source for source in sources}.values()),
        content=content[0],
        is_complete=True,
        coding_schemes=[
            hd.coding_schemes.CodingSchemeIdentificationItem(_SCHEME, name="mvcnet's own codes")
        ],
        **_common(seed, "report", 1),
    )


def _group(lesion: LesionResult, source: Dataset, manifest: Manifest, tracking_uid: str) -> Any:
    algorithm = hd.sr.AlgorithmIdentification(name=manifest.name, version=manifest.fingerprint[:12])
    measurements = []
    if lesion.diameter_mm is not None:
        measurements.append(hd.sr.Measurement(_DIAMETER, lesion.diameter_mm, _MILLIMETRE))
    if lesion.measured:
        sizes = (
            (_LONG_AXIS, lesion.measured.diameter_mm, _MILLIMETRE),
            (_SHORT_AXIS, lesion.measured.short_axis_mm, _MILLIMETRE),
            (_VOLUME, lesion.measured.volume_mm3, _CUBIC_MILLIMETRE),
        )
        measurements += [hd.sr.Measurement(*size, algorithm_id=algorithm) for size in sizes]
    for name, share in (lesion.probabilities or {}).items():
        meaning = long_string(f"Model's class: {name}")
        method = Concept(f"C-{hashlib.sha256(name.encode()).hexdigest()[:12]}", _SCHEME, meaning)
        measurements.append(
            hd.sr.Measurement(
                _PROBABILITY,
                shown_probability(share),
                _NO_UNITS,
                method=method,
                algorithm_id=algorithm,
            )
        )
    frames = [lesion.frame_number] if lesion.frame_number else None
    image = hd.sr.SourceImageForRegion(source.SOPClassUID, source.SOPInstanceUID, frames)
    finding = _finding(lesion, manifest)
    group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(tracking_uid, lesion.id),
        # SCOORD counts from the first pixel's corner.
        referenced_region=hd.sr.ImageRegion("POINT", np.array([lesion.center_pixel]) + 0.5, image),
        finding_type=finding,
        finding_sites=[hd.sr.FindingSite(_LUNG)] if finding is _NODULE else None,
        algorithm_id=algorithm,
        measurements=measurements or None,
    )
    for text in (_outcome(lesion), f"{RESEARCH_ONLY} {manifest.description}"):
        group[0].ContentSequence.append(hd.sr.TextContentItem(_COMMENT, text, "CONTAINS"))
    return group


def _key_image(
    lesion: LesionResult,
    region: Region,
    source: Dataset,
    manifest: Manifest,
    number: int,
    seed: str,
) -> Dataset:
    if lesion.measured:
        region = replace(region, center_lps_mm=np.array(lesion.measured.center_lps_mm))
    views = lesion_picture(region, manifest.views.cube_side_mm(lesion.diameter_mm))
    paragraphs = (
        f"Lesion {lesion.id} at LPS {format_point(lesion.center_lps_mm)}",
        lesion.summary or (f"{lesion.diameter_mm:g} mm" if lesion.diameter_mm else ""),
        _outcome(lesion),
        f"{manifest.name} {manifest.fingerprint[:12]}. {manifest.description}",
        RESEARCH_ONLY,
    )
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, 66)]
    picture = Image.new("L", (views.width, views.height + 18 * len(lines) + 12))
    picture.paste(views)
    for index, line in enumerate(lines):
        place = 4, views.height + 4 + 18 * index
        ImageDraw.Draw(picture).text(place, line, fill=255, font=ImageFont.load_default(14))
    image = hd.sc.SCImage.from_ref_dataset(
        source,
        pixel_array=np.asarray(picture),
        photometric_interpretation="MONOCHROME2",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        **_common(seed, "key image", number),
    )
    # The nine views lie in nine directions, and the scan may be of either side.
    image.PatientOrientation, image.Laterality = [], ""
    image.BurnedInAnnotation = "NO"
    return image
