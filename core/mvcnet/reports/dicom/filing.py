"""Dates a finished object, and gives it a UID that stands for its very bytes.

An SR or a SEG must say when it was made, so the same result written twice is two objects. Each UID
is therefore a digest of the content, followed by that time. An archive's list of UIDs thus shows
whether it holds a result already, and that object can be written again to the byte.
"""

import base64
import io
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property

import pydicom
from pydicom import Dataset, FileMetaDataset
from pydicom.filereader import read_dataset
from pydicom.uid import ExplicitVRLittleEndian

from mvcnet.reports.dicom.elements import encoded
from mvcnet.reports.dicom.series import uid_of_bytes
from mvcnet.schema import DicomFile, ReportKind

_STAMP, _STAMP_LENGTH = "%Y%m%d%H%M%S%f", 15  # to a tenth of a second
_FIRST_NUMBERED = datetime(2026, 11, 1)
_INSTANCE_NUMBERS = 2**31 - 1
_KEY_IMAGES_A_SLICE = 100_000


@dataclass(frozen=True)
class Filing:
    """What keeps a repeated request from filing a result twice.

    A caller that tries a job again gives the time when that job `begun`, and gets the same objects.
    One that can ask its archive gives `filed`, which lists the instance UIDs of a series.
    """

    begun: datetime = field(default_factory=lambda: datetime.now(UTC))
    filed: Callable[[str], Iterable[str]] = lambda _: ()


@dataclass(frozen=True)
class Report:
    """One DICOM object, as a file."""

    kind: ReportKind
    sop_instance_uid: str
    file: bytes

    @cached_property
    def dataset(self) -> Dataset:
        """The object, to be sent over DIMSE."""
        return pydicom.dcmread(io.BytesIO(self.file))

    def as_file(self) -> DicomFile:
        """Encode it for a JSON reply."""
        data = base64.b64encode(self.file).decode()
        return DicomFile(kind=self.kind, sop_instance_uid=self.sop_instance_uid, data=data)


def finished(kind: ReportKind, content: Dataset, filing: Filing) -> Report:
    """Write an object's file, with its time, its instance number and its UID."""
    body = encoded(content)
    root = uid_of_bytes(body)
    earlier = _times_under(root, filing.filed(str(content.SeriesInstanceUID)))
    made = min(earlier, default=filing.begun.astimezone(_zone(content)).replace(tzinfo=None))
    stamp = made.strftime(_STAMP)[:_STAMP_LENGTH]
    # What is read back stays encoded, so it is not encoded a second time.
    dataset = read_dataset(io.BytesIO(body), is_implicit_VR=False, is_little_endian=True)
    dataset.SOPInstanceUID = f"{root}.{stamp}"
    dataset.ContentDate, dataset.ContentTime = stamp[:8], f"{stamp[8:14]}.{stamp[14]}"
    dataset.InstanceNumber = _instance_number(content, root, made)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return Report(kind, str(dataset.SOPInstanceUID), buffer.getvalue())


def _times_under(root: str, uids: Iterable[str]) -> list[datetime]:
    times = []
    for uid in uids:
        if uid.startswith(f"{root}."):
            with suppress(ValueError):
                times.append(datetime.strptime(uid.removeprefix(f"{root}."), _STAMP))
    return times


def _zone(content: Dataset) -> tzinfo | None:
    """A study's offset holds for every time in the object. Without one, times are local."""
    try:
        return datetime.strptime(str(content.get("TimezoneOffsetFromUTC")), "%z").tzinfo
    except ValueError:
        return None


def _instance_number(content: Dataset, root: str, made: datetime) -> int:
    """No call knows what others have put in the series, so none can count from 1.

    Reports and segmentations are numbered by their time, so that the newest comes last. A key image
    brings its slice's number, which leads its own, so that they scroll in the order of the scan.
    """
    number = (made - _FIRST_NUMBERED) // timedelta(milliseconds=100)
    if "InstanceNumber" in content:
        ending = (number + int(root.removeprefix("2.25."))) % _KEY_IMAGES_A_SLICE
        number = int(content.InstanceNumber) * _KEY_IMAGES_A_SLICE + ending
    return number % _INSTANCE_NUMBERS
