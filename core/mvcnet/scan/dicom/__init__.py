"""DICOM CT series: their headers, their geometry and their pixels."""

from mvcnet.scan.dicom.scan import DicomScan
from mvcnet.scan.dicom.series import SeriesIndex

__all__ = ["DicomScan", "SeriesIndex"]
