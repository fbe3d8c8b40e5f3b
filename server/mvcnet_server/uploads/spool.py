"""All the files of one upload, end to end: in memory while there is room, and then in one file."""

import os
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

import numpy as np

from mvcnet.scan import ScanFile
from mvcnet.scan.streams import window

_BLOCK_BYTES = 32 << 20
# What a worker's uploads may hold in memory together. It is filled five times as fast as a file.
_free_blocks = threading.BoundedSemaphore(5)
# Blocks are used again, since the system takes as long to clear new memory as a spool to fill it.
# They keep their old bytes, and a spool reads only as far as it has written.
_spare_blocks: queue.LifoQueue[memoryview] = queue.LifoQueue(2)


@dataclass(frozen=True)
class Extent:
    """Where one uploaded file lies in the spool."""

    name: str
    start: int
    size: int

    def in_spool(self, spool: IO[bytes] | Spool) -> ScanFile:
        """The file, read from its place in the spool. Threads can read one spool at once."""
        read_at = spool.read_at if isinstance(spool, Spool) else partial(_read_file_at, spool)
        return ScanFile(self.name, self.size, partial(window, read_at, self.start, self.size))


class Spool:
    """The bytes of an upload that need not outlast its request."""

    def __init__(self, create_file: Callable[[], IO[bytes]]) -> None:
        self._create_file = create_file
        self._blocks: list[memoryview] = []
        self._in_memory = 0
        self._file: IO[bytes] | None = None

    def write(self, data: bytes | bytearray) -> int:
        """Add bytes at the end."""
        rest = memoryview(data)
        while rest and self._has_room():
            room = self._blocks[-1][self._in_memory % _BLOCK_BYTES :][: len(rest)]
            room[:], rest = rest[: len(room)], rest[len(room) :]
            self._in_memory += len(room)
        if rest:
            self._file = self._file or self._create_file()
            self._file.write(rest)
        return len(data)

    def _has_room(self) -> bool:
        if self._in_memory < len(self._blocks) * _BLOCK_BYTES:
            return True
        if self._file or not _free_blocks.acquire(blocking=False):
            return False
        try:
            self._blocks.append(_take_block())
        except MemoryError:
            _free_blocks.release()
            return False
        return True

    def flush(self) -> None:
        """Make all that was written readable."""
        if self._file:
            self._file.flush()

    def read_at(self, buffer: memoryview, at: int) -> int:
        """Fill the start of a buffer from an offset, and say with how many bytes."""
        if at >= self._in_memory:
            return _read_file_at(self._file, buffer, at - self._in_memory) if self._file else 0
        number, start = divmod(at, _BLOCK_BYTES)
        found = self._blocks[number][start:][: min(len(buffer), self._in_memory - at)]
        buffer[: len(found)] = found
        return len(found)

    def close(self) -> None:
        """Give back its memory and its file."""
        self._in_memory = 0
        while self._blocks:
            with suppress(queue.Full):
                _spare_blocks.put_nowait(self._blocks.pop())
            _free_blocks.release()
        if self._file:
            self._file.close()


def _take_block() -> memoryview:
    with suppress(queue.Empty):
        return _spare_blocks.get_nowait()
    # NumPy asks for huge pages, without which the faults cost more than the copying.
    return np.empty(_BLOCK_BYTES, np.uint8).data


def _read_file_at(file: IO[bytes], buffer: memoryview, at: int) -> int:
    return os.preadv(file.fileno(), [buffer], at)
