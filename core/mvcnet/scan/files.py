"""The files of a scan, wherever they lie: on disk, in an archive or in an upload."""

import io
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.header import Header
from mvcnet.scan.streams import InflateError

UNPACKING_ERRORS = (zipfile.BadZipFile, zlib.error, InflateError, EOFError, NotImplementedError)


@dataclass(frozen=True)
class ScanFile:
    """One file of a scan, which can be opened any number of times."""

    name: str
    size: int
    opener: Callable[[], IO[bytes]]
    path: str | None = None  # set only for the user's own files, never for an upload
    header: Header | None = None  # where it is known without opening the file

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Open the file, turning a failure to read it into a refusal."""
        try:
            with self.opener() as stream:
                yield stream
        except UNPACKING_ERRORS as error:
            raise self.damaged("its compressed bytes are corrupt or end early") from error
        except (FileNotFoundError, PermissionError) as error:
            detail = f"{self.name!r} cannot be read: {error.strerror}."
            raise refusal(Code.NO_SCAN, detail) from error

    def read(self) -> bytes:
        """Read the whole file."""
        with self.open() as stream:
            return stream.read(self.size)

    def damaged(self, reason: str) -> MvcnetError:
        """Build the refusal for a damaged file."""
        return damaged(self.name, reason)


def damaged(name: str, reason: str) -> MvcnetError:
    """Build the refusal for a damaged file."""
    return refusal(Code.DAMAGED_FILE, f"{name!r} is damaged: {reason}. Export or copy it again.")


def files_on_disk(path: str) -> Iterator[ScanFile]:
    """List a file, or every file below a folder and the folders that it links to."""
    if not os.path.exists(path):
        raise refusal(Code.NO_SCAN, f"{path!r} does not exist.")
    if not os.path.isdir(path):
        yield from _on_disk(os.path.basename(path), path)
        return
    # A link to a folder above this one would bring in its neighbours, and one to a folder within
    # it would never end.
    root = Path(path).resolve()
    seen = {root, *root.parents}
    for folder, folders, names in os.walk(path, followlinks=True):
        targets = {Path(folder, name).resolve(): name for name in sorted(folders)}
        folders[:] = [name for target, name in targets.items() if target not in seen]
        seen.update(targets)
        inner = folder[len(path) :].lstrip(os.sep).replace(os.sep, "/")
        for name in sorted(names):
            with suppress(OSError):  # a link that leads nowhere, or to itself
                yield from _on_disk(f"{inner}/{name}" if inner else name, folder + os.sep + name)


def _on_disk(name: str, path: str) -> list[ScanFile]:
    """Nothing for a pipe or a device, which could not be read twice."""
    status = os.stat(path)
    opener: Any = partial(open, path, "rb", io.DEFAULT_BUFFER_SIZE)
    return [ScanFile(name, status.st_size, opener, path)] if stat.S_ISREG(status.st_mode) else []


def in_memory(name: str, data: bytes) -> ScanFile:
    """Present bytes as a file."""
    return ScanFile(name, len(data), partial(io.BytesIO, data))


def base_name(name: str) -> str:
    """Drop a name's folders, whichever slash parts them."""
    return name.replace("\\", "/").rpartition("/")[2]
