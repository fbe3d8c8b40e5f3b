"""All the files of one upload, end to end in one file."""

import io
import os
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from mvcnet.scan import ScanFile


@dataclass(frozen=True)
class Extent:
    """Where one uploaded file lies in the spool."""

    name: str
    start: int
    size: int

    def in_spool(self, spool: IO[bytes]) -> ScanFile:
        """The file, read from its place in the spool."""
        return ScanFile(self.name, self.size, partial(_open, spool, self))


def _open(spool: IO[bytes], extent: Extent) -> IO[bytes]:
    return io.BufferedReader(_Window(spool, extent))


class _Window(io.RawIOBase):
    """It keeps its own position, so threads can read one spool at once."""

    def __init__(self, spool: IO[bytes], extent: Extent) -> None:
        self._spool, self._extent, self._at = spool, extent, 0
        self.name = extent.name  # pydicom asks for it

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._at, io.SEEK_END: self._extent.size}
        target = starts[whence] + offset
        if target < 0:
            raise OSError("seek before the start of the file")
        self._at = target
        return target

    def readinto(self, buffer: Any) -> int:
        left = self._extent.size - self._at
        if left <= 0:
            return 0
        view = memoryview(buffer)[:left]
        count = os.preadv(self._spool.fileno(), [view], self._extent.start + self._at)
        self._at += count
        return count
