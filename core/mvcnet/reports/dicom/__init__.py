"""A diagnosis as DICOM: a TID 1500 report, a key image for each lesion, and their outlines."""

from mvcnet.reports.dicom.building import build_reports
from mvcnet.reports.dicom.filing import Filing, Report
from mvcnet.reports.dicom.series import MANUFACTURER, result_series_uids

__all__ = ["MANUFACTURER", "Filing", "Report", "build_reports", "result_series_uids"]
