"""Writes all the DICOM objects of a diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from pydicom import Dataset
from pydicom.errors import BytesLengthException

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region
from mvcnet.model import Manifest
from mvcnet.reports.dicom.filing import Filing, Report, finished
from mvcnet.reports.dicom.key_image import key_image
from mvcnet.reports.dicom.lesions import reported
from mvcnet.reports.dicom.segmentation import segmentation
from mvcnet.reports.dicom.series import ResultSeries
from mvcnet.reports.dicom.structured_report import structured_report
from mvcnet.scan import Scan
from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.schema import Diagnosis

_MALFORMED = AttributeError, TypeError, ValueError, BytesLengthException, NotImplementedError


def build_reports(
    diagnosis: Diagnosis,
    manifest: Manifest,
    regions: Sequence[Region],
    images: Sequence[Dataset],
    scan: Scan,
    filing: Filing | None = None,
) -> list[Report]:
    """Write the structured report of a diagnosis, a key image for each lesion, and a SEG.

    There is no SEG where no lesion has an outline.
    """
    assert isinstance(scan, DicomScan)  # no other kind has given `images`
    filing = filing or Filing()
    filed = filing.filed
    filing = replace(filing, filed=cache(lambda series_uid: tuple(filed(series_uid))))
    try:
        series = ResultSeries(images[0], scan.series_uid, manifest)
        lesions = [reported(result, series) for result in diagnosis.lesions]
        reports = [finished("report", structured_report(lesions, scan, series), filing)]
        for lesion, region in zip(lesions, regions, strict=True):
            reports.append(finished("key_image", key_image(lesion, region, scan, series), filing))
        outlined = [lesion for lesion in lesions if lesion.result.outline]
        if outlined:
            reports.append(finished("segmentation", segmentation(outlined, scan, series), filing))
    except _MALFORMED as error:
        raise refusal(
            Code.REPORT_NEEDS_DICOM,
            "The scan's patient or study tags are malformed, so no report can be filed under them.",
        ) from error
    return reports
