"""Streams over compressed bytes, and over a part of a larger file."""

import io
import threading
from collections.abc import Callable
from typing import IO, Any, cast

from isal import isal_zlib  # it inflates in half of zlib's time

GZIP_MAGIC = b"\x1f\x8b"
InflateError = cast(type[Exception], isal_zlib.error)
CHUNK_BYTES = 1 << 20
MOST_INFLATION = 1032  # deflate cannot pack more bytes into one
_FIRST_READ_BYTES = 1 << 13
# Each member takes time, whatever it holds.
_SPARE_MEMBERS, _LEAST_MEMBER_BYTES = 16, 1024


# Fills the start of a buffer from an offset, and says with how many bytes.
type ReadAt = Callable[[memoryview, int], int]


def skip_to(stream: IO[bytes], offset: int) -> None:
    """Move forward to an offset, or to the end if that comes first."""
    if stream.seekable():
        stream.seek(offset)
    while stream.tell() < offset and stream.read(min(offset - stream.tell(), CHUNK_BYTES)):
        pass


def inflated(source: IO[bytes], most_bytes: float, is_raw: bool = False) -> IO[bytes]:
    """Read gzip, zlib or raw deflate data from where `source` stands, up to `most_bytes` of it."""
    return io.BufferedReader(_Inflater(source, most_bytes, is_raw))


def window(read_at: ReadAt, start: int, size: int) -> IO[bytes]:
    """Read a part of some bytes as a file, which keeps its own position."""
    return io.BufferedReader(_Window(read_at, start, size))


def shared_reader(source: IO[bytes]) -> ReadAt:
    """Let any number of windows and threads read one stream."""
    lock, readable = threading.Lock(), cast(io.BufferedIOBase, source)

    def read_at(buffer: memoryview, at: int) -> int:
        with lock:
            readable.seek(at)
            return readable.readinto(buffer)

    return read_at


class _Inflater(io.RawIOBase):
    name = "gzip"  # pydicom asks for it

    def __init__(self, source: IO[bytes], most_bytes: float, is_raw: bool) -> None:
        self._source, self._most_bytes, self._at = source, most_bytes, 0
        self._members = 1
        self._pending = source.read(_FIRST_READ_BYTES)
        self._window_bits = 31 if self._pending.startswith(GZIP_MAGIC) else 15
        if is_raw:
            self._window_bits = -15
        self._decoder = isal_zlib.decompressobj(self._window_bits)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def readinto(self, buffer: Any) -> int:
        # One byte more than is allowed is asked for, so that a checksum at the limit is checked.
        left = self._most_bytes - self._at
        data = self._inflate(int(min(len(buffer), left + 1))) if left >= 0 else b""
        self._at += len(data)
        count = int(min(len(data), max(left, 0)))
        buffer[:count] = data[:count]
        return count

    def _inflate(self, size: int) -> bytes:
        while not self._decoder.eof or self._begin_next_member():
            compressed = self._pending or self._source.read(CHUNK_BYTES // 16)
            data = self._decoder.decompress(compressed, size)
            is_whole = self._decoder.eof
            self._pending = self._decoder.unused_data if is_whole else self._decoder.unconsumed_tail
            if data:
                return data
            if not compressed and not is_whole:
                raise EOFError("the compressed data ends early")
        return b""

    def _begin_next_member(self) -> bool:
        """bgzip and its like write one file as many gzip members."""
        if len(self._pending) < len(GZIP_MAGIC):
            self._pending += self._source.read(_FIRST_READ_BYTES)
        if not self._pending.startswith(GZIP_MAGIC):
            return False
        self._members += 1
        if self._members > _SPARE_MEMBERS + self._at // _LEAST_MEMBER_BYTES:
            raise InflateError("it is made of empty members")
        self._decoder = isal_zlib.decompressobj(self._window_bits)
        return True


class _Window(io.RawIOBase):
    name = "member"  # pydicom asks for it

    def __init__(self, read_at: ReadAt, start: int, size: int) -> None:
        self._read_at, self._start, self._size, self._at = read_at, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._at, self._size)[whence]
        if target < 0:
            raise OSError("seek before the start of the file")
        self._at = target
        return target

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        count = self._read_at(memoryview(buffer)[: self._size - self._at], self._start + self._at)
        self._at += count
        return count
