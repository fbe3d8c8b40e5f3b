"""The stored pixels of chosen frames, and their meaning in HU."""

import io
import struct
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, groupby
from typing import IO

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import AIR_HU, Array
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.codecs import Encoded, check_supported, decode, starts_frame
from mvcnet.scan.dicom.frames import Frame
from mvcnet.scan.dicom.kinds import means_hounsfield
from mvcnet.scan.files import ScanFile
from mvcnet.scan.policy import NativeRunner
from mvcnet.scan.streams import skip_to

_BATCH_BYTES = 1 << 24
_MAX_INFLATED_BYTES = 1 << 28
# A padding value in this range could be anatomy, and is left alone.
_TISSUE_HU = (-1000, 3000)


def read_stored(
    frames: Sequence[Frame], rows_of: Callable[[Frame], slice], run_native: NativeRunner
) -> Iterator[tuple[Frame, Array]]:
    """Read some rows of each frame's stored values, a few frames at a time to bound memory."""
    pixels = frames[0].shape[0] * frames[0].shape[1]
    in_file_order = sorted(frames, key=lambda frame: (id(frame.file), frame.number or 0))
    pending = (
        found
        for _, of_file in groupby(in_file_order, key=lambda frame: id(frame.file))
        for found in _read_file(list(of_file), rows_of)
    )
    for batch in batched(pending, max(1, _BATCH_BYTES // (2 * pixels)), strict=False):
        jobs = [(data, rows_of(frame)) for frame, data in batch if isinstance(data, Encoded)]
        decoded = iter(run_native(decode, jobs) if jobs else ())
        for frame, data in batch:
            yield frame, next(decoded) if isinstance(data, Encoded) else data


def to_hounsfield(frame: Frame, stored: Array) -> Array:
    """Convert a frame's stored values to HU, with its padding as air."""
    unit = frame.text(tags.RESCALE_TYPE)
    if not means_hounsfield(unit):
        raise refusal(
            Code.NOT_HOUNSFIELD,
            f"The series holds values of type {unit!r}, not HU. Send the conventional CT series.",
        )
    slope = _rescale(frame, tags.RESCALE_SLOPE, 1)
    intercept = _rescale(frame, tags.RESCALE_INTERCEPT, 0)
    bits = 8 * stored.itemsize
    unused = max(0, bits - (frame.header.unsigned(tags.BITS_STORED) or bits))
    # The two shifts drop overlay bits and extend the sign.
    values: Array = ((stored << unused) >> unused if unused else stored).astype(np.float64)
    if slope != 1:
        values *= slope
    values += intercept
    if tags.PIXEL_PADDING_VALUE in frame.header.values:
        # The bits are compared, since writers often give -2000 as the unsigned 63536.
        padding = np.array(frame.header.unsigned(tags.PIXEL_PADDING_VALUE)).astype(stored.dtype)
        if not _TISSUE_HU[0] < padding * slope + intercept < _TISSUE_HU[1]:
            values[stored == padding] = AIR_HU
    return values


def check_intercepts(frames: Sequence[Frame]) -> None:
    """Refuse slices of which some have lost the rescale intercept that the others need."""
    lacking = [frame for frame in frames if not frame.text(tags.RESCALE_INTERCEPT)]
    if lacking and any(frame.header.scalar(tags.RESCALE_INTERCEPT, 0) for frame in frames):
        raise refusal(
            Code.NOT_HOUNSFIELD,
            f"{lacking[0].file.name!r} lacks the rescale intercept that other slices have. Export "
            "the series again.",
        )


def _rescale(frame: Frame, tag: int, default: float) -> float:
    found = frame.header.numbers(tag, 1) if frame.text(tag) else (default,)
    if found is None or abs(found[0]) > 1e6 or (tag == tags.RESCALE_SLOPE and not found[0]):
        raise frame.file.damaged("its rescale slope or intercept is not a usable number")
    return found[0]


def _read_file(
    frames: Sequence[Frame], rows_of: Callable[[Frame], slice]
) -> Iterator[tuple[Frame, Array | Encoded]]:
    first, file, shape = frames[0], frames[0].file, frames[0].shape
    bits = first.header.unsigned(tags.BITS_ALLOCATED)
    if first.header.unsigned(tags.SAMPLES_PER_PIXEL) > 1 or bits not in (8, 16, 32):
        raise refusal(Code.NOT_HOUNSFIELD, f"{file.name!r} holds a picture, not CT numbers.")
    is_signed = first.header.unsigned(tags.PIXEL_REPRESENTATION)
    dtype = np.dtype(f"int{bits}" if is_signed else f"uint{bits}")
    size = shape[0] * shape[1] * dtype.itemsize
    elements = first.up_to_pixels
    if elements is None or (length := elements.values.get(tags.PIXEL_DATA)) is None:
        raise file.damaged("it has no pixel data")
    wanted = {(frame.number or 1) - 1: frame for frame in frames}
    count = int(first.header.scalar(tags.NUMBER_OF_FRAMES, 1)) if first.number else 1
    with file.open() as stream:
        if length == tags.UNDEFINED_LENGTH:
            check_supported(elements.syntax, file.name)
            skip_to(stream, elements.end)
            for index, data in _encoded_frames(file, stream, elements.syntax, wanted, size):
                yield wanted[index], Encoded(file.name, elements.syntax, data, shape, dtype)
        elif not 0 <= length - count * size < 2:
            raise file.damaged("its pixel data does not fit its rows and columns")
        else:
            source: IO[bytes] = stream
            if elements.syntax == tags.DEFLATED:
                needed = elements.end + (max(wanted) + 1) * size
                needed = min(needed, _MAX_INFLATED_BYTES)
                source = io.BytesIO(tags.inflate(stream.read(2 * needed), elements.start, needed))
            row_size = size // shape[0]
            for index, frame in wanted.items():
                start, rows = elements.end + index * size, rows_of(frame)
                skip_to(source, start + rows.start * row_size)
                data = _exactly(file, source, (rows.stop - rows.start) * row_size)
                if rows.stop < shape[0]:  # a slice that is cut short is refused, wherever it ends
                    skip_to(source, start + size - 1)
                    _exactly(file, source, 1)
                is_big = elements.syntax == tags.BIG_ENDIAN
                stored = np.frombuffer(data, dtype.newbyteorder(">" if is_big else "<"))
                yield frame, stored.reshape(-1, shape[1]).astype(dtype, copy=False)
        skip_to(stream, file.size)  # a zip checks a member's CRC when its end is reached


def _encoded_frames(
    file: ScanFile, stream: IO[bytes], syntax: str, wanted: dict[int, Frame], size: int
) -> Iterator[tuple[int, bytes]]:
    """Join the fragments (PS3.5 A.4) of the wanted frames, and skip the others."""
    index, data, last = -1, bytearray(), max(wanted)
    (offset_table_size,) = struct.unpack("<4xI", _exactly(file, stream, 8))
    skip_to(stream, stream.tell() + offset_table_size)
    while True:
        tag, length = struct.unpack("<4sI", _exactly(file, stream, 8))
        ended = tag == b"\xfe\xff\xdd\xe0"
        if not ended and (tag != b"\xfe\xff\x00\xe0" or len(data) + length > 4 * size + (1 << 16)):
            raise file.damaged("its compressed pixel data is corrupt")
        head = b"" if ended else _exactly(file, stream, min(length, 4))
        if ended or index < 0 or starts_frame(syntax, head):
            if index in wanted:
                yield index, bytes(data)
            if index == last:
                return
            if ended:
                raise file.damaged("it holds fewer frames than its header says")
            index, data = index + 1, bytearray()
        if index in wanted:
            data += head + _exactly(file, stream, length - len(head))
        else:
            skip_to(stream, stream.tell() + length - len(head))


def _exactly(file: ScanFile, stream: IO[bytes], size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise file.damaged("its pixel data is cut short")
    return data
