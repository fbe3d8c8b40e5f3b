"""Building DICOM datasets, and encoding them as Explicit VR Little Endian in UTF-8."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from pydicom import DataElement, Dataset
from pydicom.charset import default_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset, write_sequence_item
from pydicom.tag import BaseTag, Tag

from mvcnet.model import Coded

UTF8 = "ISO_IR 192"
_LONGEST_SHORT_CODE = 16


def item(**values: Any) -> Dataset:
    """Build a dataset from keywords. A `Coded` becomes its code sequence, and None is left out."""
    elements: dict[BaseTag, DataElement | RawDataElement] = {}
    for keyword, value in values.items():
        tag, vr = _entry(keyword)
        if isinstance(value, Coded):
            elements[tag] = _code_sequence(tag, value)
        elif value is not None:
            elements[tag] = DataElement(tag, vr, value)
    dataset = Dataset(elements)
    # Otherwise pydicom walks all that lies below an item again, at each level, before it writes.
    dataset.set_original_encoding(False, True, default_encoding)
    return dataset


def concept(value: str, scheme: str, meaning: str) -> Coded:
    """Name a coded concept in the order in which the standard prints it."""
    return Coded(value=value, scheme=scheme, meaning=meaning)


def grey_pixels(bits: int) -> dict[str, Any]:
    """Give the attributes that describe unsigned grey pixels of this many bits."""
    return {
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": 0,
    }


def encoded(dataset: Dataset) -> bytes:
    """Encode a dataset, without a file's preamble and meta information."""
    buffer = _buffer()
    write_dataset(buffer, dataset, UTF8)
    return bytes(buffer.getvalue())


def decimals(values: Iterable[float]) -> list[str]:
    """Write numbers within the 16 characters of DICOM's DS."""
    return [f"{round(value, 8) + 0.0:.10g}" for value in values]


def long_string(text: str) -> str:
    """Fit text into DICOM's LO: 64 bytes, with no backslash or control character."""
    return plain_text(text).replace("\\", "/").encode()[:64].decode(errors="ignore")


def plain_text(text: str) -> str:
    """Put spaces in the place of control characters, which DICOM's texts may not hold."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


@lru_cache(maxsize=1024)
def _entry(keyword: str) -> tuple[BaseTag, str]:
    return Tag(keyword), "OB" if keyword == "PixelData" else dictionary_VR(keyword)


@lru_cache(maxsize=1024)
def _code_sequence(tag: BaseTag, code: Coded) -> RawDataElement:
    """Codes are most of a report, and always the same, so each is encoded once."""
    is_long = len(code.value) > _LONGEST_SHORT_CODE
    entry = item(
        CodeValue=None if is_long else code.value,
        LongCodeValue=code.value if is_long else None,
        CodingSchemeDesignator=code.scheme,
        CodeMeaning=long_string(code.meaning),
    )
    buffer = _buffer()
    write_sequence_item(buffer, entry, [UTF8])
    data = buffer.getvalue()
    return RawDataElement(tag, "SQ", len(data), data, 0, False, True)


def _buffer() -> DicomBytesIO:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = False, True
    return buffer
