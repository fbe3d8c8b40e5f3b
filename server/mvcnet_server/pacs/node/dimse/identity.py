"""Reads from the start of a DICOM file where it belongs, and who made it."""

import io
from dataclasses import dataclass

from pydicom.filereader import read_partial

from mvcnet.reports.dicom import MANUFACTURER
from mvcnet.scan.dicom import elements as tags
from mvcnet_server.pacs.node.dimse.archive import SeriesKey


@dataclass(frozen=True)
class Identity:
    """An instance's study and series, and whether it is one of mvcnet's reports."""

    series: SeriesKey
    is_own: bool


def identity_of(data: bytes) -> Identity | None:
    """Read an instance's identity; None if its header is corrupt or names no study."""
    try:
        header = read_partial(io.BytesIO(data), lambda tag, *_: tag > tags.SERIES_UID)
        series = SeriesKey(str(header.StudyInstanceUID), str(header.get("SeriesInstanceUID", "")))
        is_own = header.get("Manufacturer") == MANUFACTURER
    except Exception:  # pydicom's errors have no common base
        return None
    return Identity(series, is_own) if series.study_uid else None
