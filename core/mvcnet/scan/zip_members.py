"""Reads a zip's member (APPNOTE 4.3.7) in half of zipfile's time, and checks its CRC at its end."""

import io
import struct
import zipfile
from typing import IO, Any

from isal import isal_zlib

from mvcnet.scan.streams import CHUNK_BYTES, ReadAt, inflated, window

_LOCAL_HEADER = struct.Struct("<4s22xHH")


def open_member(archive: ReadAt, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Open a stored or deflated member."""
    try:
        header = window(archive, entry.header_offset, _LOCAL_HEADER.size).read(_LOCAL_HEADER.size)
        magic, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header)
    except (ValueError, OSError, OverflowError, struct.error) as error:
        raise zipfile.BadZipFile("its entry lies outside the zip") from error
    if magic != b"PK\x03\x04":
        raise zipfile.BadZipFile("its entry in the zip is corrupt")
    start = entry.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes
    return io.BufferedReader(_Member(window(archive, start, entry.compress_size), entry))


class _Member(io.RawIOBase):
    """Every byte passes through the checksum, so a seek reads on, or begins again."""

    name = "member"  # pydicom asks for it

    def __init__(self, packed: IO[bytes], entry: zipfile.ZipInfo) -> None:
        self._packed, self._entry = packed, entry
        self._begin()

    def _begin(self) -> None:
        self._source = self._packed
        if self._entry.compress_type == zipfile.ZIP_DEFLATED:
            self._source = inflated(self._packed, self._entry.file_size, is_raw=True)
        self._at = self._crc = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        size = self._entry.file_size
        target = min(max(0, offset + (0, self._at, size)[whence]), size)
        if target < self._at:
            self._packed.seek(0)
            self._begin()
        while self._at < target:
            self._take(min(target - self._at, CHUNK_BYTES))
        return target

    def readinto(self, buffer: Any) -> int:
        data = self._take(min(len(buffer), self._entry.file_size - self._at))
        buffer[: len(data)] = data
        return len(data)

    def _take(self, count: int) -> bytes:
        data = self._source.read(count)
        if len(data) < count:
            raise EOFError("the member ends early")
        self._at += count
        self._crc = isal_zlib.crc32(data, self._crc)
        if self._at == self._entry.file_size and self._crc != self._entry.CRC:
            raise zipfile.BadZipFile("its checksum is wrong")
        return data
