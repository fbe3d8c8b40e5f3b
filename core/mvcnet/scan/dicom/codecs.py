"""The compressed transfer syntaxes, decoded by imagecodecs."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.scan.files import damaged

_PREFIX = "1.2.840.10008.1.2."
_CODECS = {
    _PREFIX + "5": "dicomrle",
    **{f"{_PREFIX}4.{n}": "jpeg8" for n in (50, 51, 53, 55, 57, 70)},
    **{f"{_PREFIX}4.{n}": "jpegls" for n in (80, 81)},
    **{f"{_PREFIX}4.{n}": "jpeg2k" for n in (90, 91, 201, 202, 203)},
}
COMPRESSED_SYNTAXES = tuple(_CODECS)
_JPEG2000_START = b"\xff\x4f\xff\x51"
_FRAME_STARTS = (b"\xff\xd8\xff", _JPEG2000_START, b"\x00\x00\x00\x0c")
_RLE_HEADER_BYTES = 64
_END_OF_IMAGE = b"\xff\xd9"


@dataclass(frozen=True)
class Encoded:
    """One compressed frame, and what its header promises."""

    file_name: str
    syntax: str
    data: bytes
    shape: tuple[int, int]
    dtype: np.dtype[Any]


def check_supported(syntax: str, file_name: str) -> None:
    """Refuse a transfer syntax that has no decoder here."""
    if syntax not in _CODECS:
        raise refusal(
            Code.UNSUPPORTED_ENCODING,
            f"{file_name!r} has the transfer syntax {syntax!r}. Export the series uncompressed, "
            "or as JPEG, JPEG-LS, JPEG 2000 or RLE.",
        )


def starts_frame(syntax: str, fragment: bytes) -> bool:
    """Tell from a fragment's first bytes whether it begins a frame."""
    return _CODECS[syntax] == "dicomrle" or fragment.startswith(_FRAME_STARTS)


def decode(frame: Encoded, rows: slice = slice(None)) -> Array:
    """Decode a frame, and give these rows of its stored values."""
    import imagecodecs

    codec, data = _CODECS[frame.syntax], frame.data
    # The JPEG decoders would make up the rest of a frame that is cut short.
    if codec != "dicomrle" and _END_OF_IMAGE not in data[-16:]:
        raise damaged(frame.file_name, "its compressed pixel data is cut short")
    try:
        if codec == "dicomrle":
            stored = np.frombuffer(decode_rle(data, frame.dtype), frame.dtype)
            return stored.reshape(frame.shape)[rows]
        stored = getattr(imagecodecs, f"{codec}_decode")(data)
    except RuntimeError, ValueError, IndexError, MemoryError:
        raise damaged(frame.file_name, "its compressed pixel data cannot be decoded") from None
    if stored.shape != frame.shape:
        raise damaged(frame.file_name, "its pixel data does not fit its rows and columns")
    unused = 0
    if codec == "jpeg2k" and frame.dtype.kind == "i":
        # Some writers code signed values as unsigned ones of fewer bits; SIZ holds the count.
        precision = (data[data.index(_JPEG2000_START) + 42] & 0x7F) + 1
        unused = max(0, 8 * frame.dtype.itemsize - precision)
    return np.asarray((stored[rows].astype(frame.dtype) << unused) >> unused)


def decode_rle(data: bytes, dtype: np.dtype[Any]) -> bytes:
    """Decode one RLE frame, checking the offsets (PS3.5 G.5) on which the decoder would crash."""
    import imagecodecs

    count, *offsets = np.frombuffer(
        data[:_RLE_HEADER_BYTES].ljust(_RLE_HEADER_BYTES), "<u4"
    ).tolist()
    bounds = [_RLE_HEADER_BYTES - 1, *offsets[:count], len(data)]
    if count != dtype.itemsize or np.diff(bounds).min() <= 0:
        raise ValueError("its segments do not lie within it")
    return bytes(imagecodecs.dicomrle_decode(data, dtype))
