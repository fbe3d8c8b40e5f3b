"""The pixels of a SEG's frames, in the encodings that its writers use."""

import math
import zlib
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.scan import Limits
from mvcnet.scan.dicom.codecs import Encoded, check_supported, decode, decode_rle

_RLE, _DEFLATED_FRAMES = "1.2.840.10008.1.2.5", "1.2.840.10008.1.2.8.1"
_BIG_ENDIAN = "1.2.840.10008.1.2.2"
_MAX_PIXELS = 1 << 33


def frames_of(seg: Dataset, name: str, limits: Limits) -> Iterator[Array]:
    """Yield each frame's stored values, one frame in memory at a time."""
    shape, bits = (int(seg.Rows), int(seg.Columns)), int(seg.BitsAllocated)
    count = len(seg.PerFrameFunctionalGroupsSequence)
    limits.check_frame(*shape)
    if count * math.prod(shape) > _MAX_PIXELS:
        raise refusal(Code.UNPACKED_TOO_LARGE, f"{name!r} has more than {_MAX_PIXELS} pixels.")
    if bits not in (1, 8, 16) or not min(shape) or count != int(seg.get("NumberOfFrames") or count):
        raise ValueError("the frames are not as a SEG's must be")
    syntax = str(seg.file_meta.get("TransferSyntaxUID", ""))
    if not seg["PixelData"].is_undefined_length:
        yield from _native_frames(seg.PixelData, count, shape, bits, syntax)
        return
    for data in generate_frames(seg.PixelData, number_of_frames=count):
        yield _decoded(data, shape, bits, syntax, name)


def _native_frames(
    data: bytes, count: int, shape: tuple[int, int], bits: int, syntax: str = ""
) -> Iterator[Array]:
    pixels = math.prod(shape)
    if bits > 1:
        dtype = np.dtype(f"{'>' if syntax == _BIG_ENDIAN else '<'}u{bits // 8}")
        yield from np.frombuffer(data, dtype, count * pixels).reshape(count, *shape)
        return
    # One-bit frames follow each other with no padding (PS3.5 8.1.1), so most begin within a byte.
    # Some writers pad them all the same, which only the length shows.
    padded_bytes, unpadded_bytes = math.ceil(pixels / 8), math.ceil(count * pixels / 8)
    is_padded = (
        len(data) >= count * padded_bytes and len(data) > unpadded_bytes + unpadded_bytes % 2
    )
    stream = np.frombuffer(data, np.uint8)
    for index in range(count):
        first_byte, first_bit = divmod(index * (8 * padded_bytes if is_padded else pixels), 8)
        unpacked = np.unpackbits(stream[first_byte:][: padded_bytes + 1], bitorder="little")
        yield unpacked[first_bit : first_bit + pixels].reshape(shape)


def _decoded(data: bytes, shape: tuple[int, int], bits: int, syntax: str, name: str) -> Array:
    if syntax == _DEFLATED_FRAMES:
        plain = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, 2 * math.prod(shape))
        return next(_native_frames(plain, 1, shape, bits))
    if syntax == _RLE and bits == 1:
        plain = decode_rle(data, np.dtype(np.uint8))
        # Writers differ on whether a run counts pixels or bytes of eight.
        return next(_native_frames(plain, 1, shape, 8 if len(plain) >= math.prod(shape) else 1))
    check_supported(syntax, name)
    return decode(Encoded(name, syntax, data, shape, np.dtype("u2" if bits == 16 else "u1")))
