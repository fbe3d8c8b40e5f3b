"""Opens a DICOM annotation, and chooses the reader for its kind."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pydicom
from pydicom import Dataset
from pydicom.errors import BytesLengthException, InvalidDicomError

from mvcnet.errors import Code, refusal
from mvcnet.marks.dicom.segmentation import segment_marks
from mvcnet.marks.dicom.structure_set import structure_marks
from mvcnet.marks.dicom.structured_report import report_marks
from mvcnet.marks.mark import Mark
from mvcnet.scan import Limits
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.files import in_memory

_MAX_INFLATED_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 14  # which inflates to 16 MiB at most


def dicom_marks(data: bytes, name: str, limits: Limits) -> list[Mark]:
    """Read the marks of a SEG, RTSTRUCT or SR file."""
    with opened(data, name) as dataset:
        return dataset_marks(dataset, name, limits)


@contextmanager
def opened(data: bytes, name: str) -> Iterator[Dataset]:
    """Open a DICOM annotation. Its elements are decoded, and found corrupt, within the block."""
    try:
        _check_inflated_size(data, name)
        yield pydicom.dcmread(io.BytesIO(data), force=True)
    except (BytesLengthException, InvalidDicomError, zlib.error) as error:
        raise ValueError("the DICOM is corrupt") from error


def dataset_marks(dataset: Dataset, name: str, limits: Limits) -> list[Mark]:
    """Read the marks of an open SEG, RTSTRUCT or SR."""
    if dataset.Modality == "SEG":
        return list(segment_marks(dataset, name, limits))
    if dataset.Modality == "RTSTRUCT":
        return list(structure_marks(dataset))
    if dataset.Modality == "SR":
        return list(report_marks(dataset))
    modality = str(dataset.Modality)[:16]
    raise refusal(Code.INVALID_MARK, f"{name!r} is {modality}, not SEG, RTSTRUCT or SR.")


def _check_inflated_size(data: bytes, name: str) -> None:
    """pydicom inflates a deflated file whole, however large that makes it."""
    if tags.DEFLATED.encode() not in data[:4096]:
        return
    header = tags.read_elements(in_memory(name, data), before=tags.MODALITY)
    if header is None or header.syntax != tags.DEFLATED:
        return
    inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
    for start in range(header.start, len(data), _CHUNK_BYTES):
        size += len(inflater.decompress(data[start : start + _CHUNK_BYTES]))
        if size > _MAX_INFLATED_BYTES:
            raise refusal(
                Code.UNPACKED_TOO_LARGE, f"{name!r} unpacks to over {_MAX_INFLATED_BYTES} bytes."
            )
