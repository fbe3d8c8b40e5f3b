"""Finds a few elements in a DICOM file (PS3.5 section 7) without building a dataset.

Every file of a series is read this far, and pydicom takes five to eight times as long.
"""

import struct
import zlib
from dataclasses import dataclass
from functools import cache
from typing import Any

from mvcnet.scan.files import ScanFile
from mvcnet.scan.header import Header

TRANSFER_SYNTAX = 0x00020010
CHARACTER_SET = 0x00080005
IMAGE_TYPE = 0x00080008
SOP_CLASS_UID = 0x00080016
SOP_INSTANCE_UID = 0x00080018
MODALITY = 0x00080060
SERIES_DESCRIPTION = 0x0008103E
SLICE_THICKNESS = 0x00180050
CONVOLUTION_KERNEL = 0x00181210
SERIES_UID = 0x0020000E
ACQUISITION_NUMBER = 0x00200012
INSTANCE_NUMBER = 0x00200013
POSITION = 0x00200032
ORIENTATION = 0x00200037
FRAME_OF_REFERENCE_UID = 0x00200052
SAMPLES_PER_PIXEL = 0x00280002
NUMBER_OF_FRAMES = 0x00280008
ROWS = 0x00280010
COLUMNS = 0x00280011
PIXEL_SPACING = 0x00280030
BITS_ALLOCATED = 0x00280100
BITS_STORED = 0x00280101
PIXEL_REPRESENTATION = 0x00280103
PIXEL_PADDING_VALUE = 0x00280120
RESCALE_INTERCEPT = 0x00281052
RESCALE_SLOPE = 0x00281053
RESCALE_TYPE = 0x00281054
SHARED_GROUPS = 0x52009229
PER_FRAME_GROUPS = 0x52009230
PIXEL_DATA = 0x7FE00010
WANTED = frozenset({
    TRANSFER_SYNTAX, IMAGE_TYPE, SOP_CLASS_UID, SOP_INSTANCE_UID, MODALITY, SERIES_DESCRIPTION,
    SLICE_THICKNESS, SERIES_UID, ACQUISITION_NUMBER, INSTANCE_NUMBER, POSITION, ORIENTATION,
    FRAME_OF_REFERENCE_UID, SAMPLES_PER_PIXEL, NUMBER_OF_FRAMES, ROWS, COLUMNS, PIXEL_SPACING,
    BITS_ALLOCATED, BITS_STORED, PIXEL_REPRESENTATION, PIXEL_PADDING_VALUE, RESCALE_INTERCEPT,
    RESCALE_SLOPE, RESCALE_TYPE, SHARED_GROUPS, PER_FRAME_GROUPS, PIXEL_DATA, CHARACTER_SET,
    CONVOLUTION_KERNEL,
})  # fmt: skip

UNDEFINED_LENGTH = 0xFFFFFFFF
DEFLATED = "1.2.840.10008.1.2.1.99"
BIG_ENDIAN = "1.2.840.10008.1.2.2"

# Plane position, plane orientation, pixel measures and pixel value transformation.
_MACROS = frozenset({0x00209113, 0x00209116, 0x00289110, 0x00289145})
_ENTERED = _MACROS | {SHARED_GROUPS, PER_FRAME_GROUPS}
_LONG_VRS = frozenset(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
_ITEM_END, _SEQUENCE_END = 0xFFFEE00D, 0xFFFEE0DD
_FIRST_READ_BYTES, _MAX_VALUE_BYTES = 1 << 13, 256
MAX_HEADER_BYTES = 1 << 25
_MOST_KNOWN_STEPS = 1 << 12

type Values = dict[int, Any]


@dataclass(frozen=True)
class Elements(Header):
    """A file's header. Its values are raw bytes or, for functional groups, lists of Values."""

    syntax: str
    start: int  # where the data set begins in the file
    end: int  # where the walk stopped, counted as if a deflated file were inflated

    def parts(self, tag: int) -> Any:
        """Split an element at its backslashes."""
        return self.values.get(tag, b"").rstrip(b"\0").split(b"\\")

    def text(self, tag: int) -> str:
        """Decode a code, a UID or a number, without its padding."""
        return text(self.values.get(tag))

    def free_text(self, tag: int) -> str:
        """Decode an element that people wrote, by the file's SpecificCharacterSet."""
        from pydicom import charset

        terms = [term.strip() for term in self.text(CHARACTER_SET).split("\\")]
        # pydicom would take any other term for the name of one of Python's codecs.
        encodings = charset.convert_encodings([t for t in terms if t in charset.python_encoding])
        value = self.values.get(tag, b"")
        return charset.decode_bytes(value, encodings, charset.TEXT_VR_DELIMS).strip(" \0")

    def unsigned(self, tag: int) -> int:
        """Read an element's first two bytes in the file's byte order."""
        data = self.values.get(tag, b"")[:2]
        return int.from_bytes(data, "big" if self.syntax == BIG_ENDIAN else "little")


def read_elements(file: ScanFile, before: int) -> Elements | None:
    """Read the wanted elements with tags below `before`; None if the file is not DICOM."""
    with file.open() as stream:
        data = stream.read(_FIRST_READ_BYTES)
        has_preamble = data[128:132] == b"DICM"
        if not has_preamble and data[:2] not in (b"\x02\x00", b"\x08\x00"):
            return None
        size = _FIRST_READ_BYTES
        while True:
            try:
                return _parse(data, 132 if has_preamble else 0, before, size)
            except struct.error:
                if size >= MAX_HEADER_BYTES or size > 1024 * len(data):
                    raise file.damaged("it ends before its pixels begin") from None
            except ValueError, RecursionError:
                raise file.damaged("its header is corrupt") from None
            size *= 8
            data += stream.read(size - len(data))


def inflate(data: bytes, start: int, size: int) -> bytes:
    """Give the first `size` bytes of a file in the deflated syntax, as if it were plain."""
    return data[:start] + zlib.decompressobj(-zlib.MAX_WBITS).decompress(data[start:], size)


def text(value: bytes | None) -> str:
    """Decode a raw value, without its padding."""
    return value.decode("latin-1").strip(" \0") if value else ""


def _parse(data: bytes, start: int, before: int, size: int) -> Elements:
    """`data` is the file's first `size` bytes or, if it is shorter, the whole file."""
    file_size = len(data) if len(data) < size else UNDEFINED_LENGTH
    meta: Values = {}
    while data[start : start + 2] == b"\x02\x00":
        # What follows this group may be deflated or big-endian, and its stated length wrong.
        # Unless a plain data set begins where it says, it is read one element at a time.
        end = start + 12 + int.from_bytes(data[start + 8 : start + 12], "little")
        if meta or data[end : end + 2] != b"\x08\x00":
            end = start + 1
        found, start = _walk(data, start, end, PIXEL_DATA, "<", _is_explicit(data, start))
        meta |= found
    syntax = text(meta.get(TRANSFER_SYNTAX))
    if syntax == DEFLATED:
        data, file_size = inflate(data, start, size), UNDEFINED_LENGTH
    order = ">" if syntax == BIG_ENDIAN else "<"
    values, end = _walk(data, start, file_size, before, order, _is_explicit(data, start))
    if end > file_size:
        raise struct.error("the last element is cut short")
    return Elements(values, syntax, start, end)


def _is_explicit(data: bytes, at: int) -> bool:
    """Files name the wrong transfer syntax often enough that the bytes decide."""
    return data[at + 4 : at + 6].isalpha()


_EXPLICIT = {order: struct.Struct(order + "HH2sH").unpack_from for order in "<>"}
_IMPLICIT = {order: struct.Struct(order + "HHI").unpack_from for order in "<>"}
_LENGTH = {order: struct.Struct(order + "I").unpack_from for order in "<>"}


@cache
def _known_steps(order: str, explicit: bool, before: int) -> dict[bytes, tuple[int, int]]:
    """For the first 8 bytes of plain elements seen so far: the whole size, and the tag if wanted.

    They recur in every file of a series, and are looked up in a third of the time that decoding
    them takes.
    """
    return {}


def _walk(
    data: bytes, at: int, end: int, before: int, order: str, explicit: bool
) -> tuple[Values, int]:
    """Read a data set. If it reaches PIXEL_DATA, it gives that element's length and stops."""
    values: Values = {}
    steps = _known_steps(order, explicit, before)
    if len(steps) > _MOST_KNOWN_STEPS:
        steps.clear()
    while at < end:
        opening = data[at : at + 8]
        step = steps.get(opening)
        if step:
            size, wanted_tag = step
            if wanted_tag:
                values[wanted_tag] = data[at + 8 : at + size]
            at += size
            continue
        tag, vr, length, at = _opening(data, at, order, explicit)
        if tag >= before:
            if tag == PIXEL_DATA:
                values[tag] = length
            break
        if length == UNDEFINED_LENGTH or tag in _ENTERED:
            entered = tag in _ENTERED
            items, at = _items(data, at, length, order, explicit and vr != b"UN", entered)
            if entered and items:
                values |= items[0] if tag in _MACROS else {tag: items}
            continue
        if tag in WANTED:
            values[tag] = data[at : at + min(length, _MAX_VALUE_BYTES)]
        elif not tag:
            raise ValueError("zeroed bytes")
        if vr not in _LONG_VRS and length <= _MAX_VALUE_BYTES and len(steps) <= _MOST_KNOWN_STEPS:
            steps[opening] = 8 + length, tag if tag in WANTED else 0
        at += length
    return values, at


def _opening(data: bytes, at: int, order: str, explicit: bool) -> tuple[int, bytes, int, int]:
    """An element's tag, VR and length, and where its value begins."""
    if not explicit:
        group, element, length = _IMPLICIT[order](data, at)
        return group << 16 | element, b"", length, at + 8
    group, element, vr, length = _EXPLICIT[order](data, at)
    if vr in _LONG_VRS:
        return group << 16 | element, vr, _LENGTH[order](data, at + 8)[0], at + 12
    return group << 16 | element, vr, length, at + 8


def _items(
    data: bytes, at: int, length: int, order: str, explicit: bool, entered: bool
) -> tuple[list[Values], int]:
    items = []
    end = at + length
    while at < end:
        group, element, item_length = _IMPLICIT[order](data, at)
        at += 8
        if group << 16 | element == _SEQUENCE_END:
            break
        if group != 0xFFFE:
            raise ValueError("not an item")
        if entered or item_length == UNDEFINED_LENGTH:
            item, at = _walk(data, at, at + item_length, _ITEM_END, order, explicit)
            items.append(item)
        else:
            at += item_length
    return items, at
