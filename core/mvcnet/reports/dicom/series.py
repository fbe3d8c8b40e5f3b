"""What all results of one scan have in common: their patient, study, equipment and series."""

import hashlib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.config import RAISE

from mvcnet import __version__
from mvcnet.errors import Code, refusal
from mvcnet.model import Manifest
from mvcnet.reports.dicom.elements import UTF8, item, long_string
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.frames import Frame
from mvcnet.schema import ReportKind

MANUFACTURER = "mvcnet"

_SERIES: dict[ReportKind, tuple[str, int]] = {
    "report": ("SR", 9900),
    "key_image": ("OT", 9901),
    "segmentation": ("SEG", 9902),
}
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
# Every object must have these, if only empty, and de-identified images lack them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "StudyID", "StudyDate",
    "StudyTime", "AccessionNumber", "ReferringPhysicianName",
)  # fmt: skip
# An archive may take these from the last object that it stored, so none may be lost.
_KEPT = (
    "StudyInstanceUID", "IssuerOfPatientID", "IssuerOfPatientIDQualifiersSequence",
    "TypeOfPatientID", "OtherPatientIDsSequence", "OtherPatientNames", "PatientBirthTime",
    "PatientComments", "QualityControlSubject", "PatientIdentityRemoved", "DeidentificationMethod",
    "DeidentificationMethodCodeSequence", "LongitudinalTemporalInformationModified",
    "PatientSpeciesDescription", "PatientSpeciesCodeSequence", "PatientBreedDescription",
    "PatientBreedCodeSequence", "BreedRegistrationSequence", "ResponsiblePerson",
    "ResponsiblePersonRole", "ResponsibleOrganization", "PatientSexNeutered",
    "AdmissionID", "IssuerOfAdmissionIDSequence",
    "StudyDescription", "IssuerOfAccessionNumberSequence", "ProcedureCodeSequence",
    "TimezoneOffsetFromUTC", "ClinicalTrialSponsorName", "ClinicalTrialProtocolID",
    "ClinicalTrialProtocolName", "ClinicalTrialSiteID", "ClinicalTrialSiteName",
    "ClinicalTrialSubjectID", "ClinicalTrialSubjectReadingID", "ClinicalTrialTimePointID",
    "ClinicalTrialTimePointDescription",
)  # fmt: skip
# A weight such as "70,5" is no reason to refuse a report.
_KEPT_IF_VALID = ("PatientAge", "PatientSize", "PatientWeight")


def derived_uid(*parts: object) -> str:
    """Make a UID that the same parts always give, and that does not show them."""
    return uid_of_bytes(repr(parts).encode())


def uid_of_bytes(data: bytes) -> str:
    """Make a UID under the root 2.25 from a digest of these bytes."""
    return f"2.25.{int.from_bytes(hashlib.sha256(data).digest()[:16])}"


def result_series_uids(
    study_uid: str, scan_series_uid: str | None, manifest: Manifest
) -> dict[ReportKind, str]:
    """Make the UID of each series in which a model files its results for a scan.

    DICOM gives a series one equipment, so another model or release begins its own.
    """
    equipment = manifest.fingerprint, manifest.name, __version__
    return {kind: derived_uid(study_uid, scan_series_uid, kind, *equipment) for kind in _SERIES}


@dataclass(frozen=True)
class ResultSeries:
    """The series in which one model files its results for one scan: one of each kind."""

    source: Dataset  # the header of one of the scan's images
    scan_series_uid: str | None
    manifest: Manifest

    def __post_init__(self) -> None:
        missing = [keyword for keyword in _NEEDED if not self.source.get(keyword)]
        if missing:
            raise _lacks(missing[0])

    def uid(self, *role: object) -> str:
        """Make the UID of something that belongs to this scan."""
        return derived_uid(str(self.source.StudyInstanceUID), self.scan_series_uid, *role)

    def new_object(self, kind: ReportKind, **values: Any) -> Dataset:
        """Build an object of this kind's series from its own attributes."""
        modality, number = _SERIES[kind]
        study_uid = str(self.source.StudyInstanceUID)
        uids = result_series_uids(study_uid, self.scan_series_uid, self.manifest)
        dataset = item(
            SpecificCharacterSet=UTF8,
            Modality=modality,
            SeriesInstanceUID=uids[kind],
            SeriesNumber=number,
            SeriesDescription=f"mvcnet {kind.replace('_', ' ')} (research only)",
            Manufacturer=MANUFACTURER,
            ManufacturerModelName=long_string(self.manifest.name),
            DeviceSerialNumber=self.manifest.fingerprint[:12],
            SoftwareVersions=__version__,
            **dict.fromkeys(_MAY_BE_EMPTY, ""),
            **values,
        )
        dataset.update(self._patient_and_study)
        dataset.set_original_encoding(False, True, ["UTF8"])
        return dataset

    @cached_property
    def _patient_and_study(self) -> Dataset:
        copied, source = Dataset(), self.source
        for keyword in (*_MAY_BE_EMPTY, *_KEPT):
            if keyword in source:
                copied.add(_as_text(source[keyword]))
        for keyword in _KEPT_IF_VALID:
            with suppress(KeyError, TypeError, ValueError, OverflowError):
                found = source[keyword]
                copied.add(DataElement(found.tag, found.VR, found.value, validation_mode=RAISE))
        # Anonymisers leave the method empty, which an object that says it is anonymous may not.
        if not copied.get("DeidentificationMethod"):
            copied.pop("DeidentificationMethod", None)
            is_coded = copied.get("DeidentificationMethodCodeSequence")
            if copied.get("PatientIdentityRemoved") == "YES" and not is_coded:
                copied.DeidentificationMethod = "Not stated in the source images"
        return copied

    def reference(self, frame: Frame, **values: Any) -> Dataset:
        """Build the item that refers to the image of one of the scan's slices."""
        instance_uid = frame.text(tags.SOP_INSTANCE_UID)
        if not instance_uid:
            raise _lacks("SOPInstanceUID")
        return item(
            ReferencedSOPClassUID=frame.text(tags.SOP_CLASS_UID) or self.source.SOPClassUID,
            ReferencedSOPInstanceUID=instance_uid,
            **values,
        )

    def references(self, frames: list[Frame], keyword: str) -> list[Dataset]:
        """Refer once to each image of these slices, in the sequence `keyword` of its series' item.

        Some anonymisers give each image of a scan a series of its own.
        """
        by_series = defaultdict(list)
        for frame in {frame.text(tags.SOP_INSTANCE_UID): frame for frame in frames}.values():
            series_uid = frame.text(tags.SERIES_UID) or self.source.SeriesInstanceUID
            by_series[series_uid].append(self.reference(frame))
        return [item(SeriesInstanceUID=uid, **{keyword: found}) for uid, found in by_series.items()]


def _as_text(element: DataElement) -> DataElement:
    """A name keeps the bytes of its own character set until it is made text again."""
    value = element.value
    if element.VR == "SQ":
        value = [Dataset({part.tag: _as_text(part) for part in entry}) for entry in value]
        for entry in value:
            entry.pop("SpecificCharacterSet", None)
    elif element.VR == "PN" and element.VM:
        value = list(map(str, value)) if element.VM > 1 else str(value)
    return DataElement(element.tag, element.VR, value)


def _lacks(keyword: str) -> Exception:
    return refusal(
        Code.REPORT_NEEDS_DICOM, f"The scan has no {keyword}, which a report must refer to."
    )
