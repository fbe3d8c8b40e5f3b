"""The files of a scan, wherever they lie: on disk, in a zip or in an upload."""

import io
import os
import stat
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.header import Header
from mvcnet.scan.policy import Limits

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError)
_ZIP_DIRECTORY_BYTES_A_FILE = 1024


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
        except _ARCHIVE_ERRORS as error:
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
    """List a file, or every file below a folder."""
    if not os.path.exists(path):
        raise refusal(Code.NO_SCAN, f"{path!r} does not exist.")
    if not os.path.isdir(path):
        yield from _on_disk(os.path.basename(path), path)
        return
    for folder, _, names in os.walk(path):
        inner = folder[len(path) :].lstrip(os.sep).replace(os.sep, "/")
        for name in sorted(names):
            with suppress(FileNotFoundError):  # a link that leads nowhere
                yield from _on_disk(f"{inner}/{name}" if inner else name, folder + os.sep + name)


def _on_disk(name: str, path: str) -> list[ScanFile]:
    """Nothing for a pipe or a device, which could not be read twice."""
    status = os.stat(path)
    opener: Any = partial(open, path, "rb", io.DEFAULT_BUFFER_SIZE)
    return [ScanFile(name, status.st_size, opener, path)] if stat.S_ISREG(status.st_mode) else []


def unzipped(files: Iterable[ScanFile], limits: Limits, cleanup: ExitStack) -> list[ScanFile]:
    """Replace each zip by its members, which are read in place and never written out."""
    files = [file for file in files if not _is_clutter(file.name)]
    found: list[ScanFile] = []
    for file in files:
        if file.name.lower().endswith(".zip") or (len(files) == 1 and _starts_as_zip(file)):
            found += _members(file, limits, cleanup)
        else:
            found.append(file)
        limits.check_files(len(found))
    limits.check_unpacked(sum(file.size for file in found))
    return found


def in_memory(name: str, data: bytes) -> ScanFile:
    """Present bytes as a file."""
    return ScanFile(name, len(data), partial(io.BytesIO, data))


def skip_to(stream: IO[bytes], offset: int) -> None:
    """Move forward to an offset.

    From Python 3.12, seeking in a zip's member turns off its CRC check.
    """
    if not isinstance(stream, zipfile.ZipExtFile):
        stream.seek(offset)
    while stream.tell() < offset and stream.read(min(offset - stream.tell(), 1 << 20)):
        pass


def base_name(name: str) -> str:
    """Drop a name's folders, whichever slash parts them."""
    return name.replace("\\", "/").rpartition("/")[2]


def _is_clutter(name: str) -> bool:
    return "__MACOSX/" in name or base_name(name).startswith("._")


def _starts_as_zip(file: ScanFile) -> bool:
    if file.header is not None:
        return False
    with file.open() as stream:
        return stream.read(4) in _ZIP_MAGIC


def _members(file: ScanFile, limits: Limits, cleanup: ExitStack) -> list[ScanFile]:
    stream = cleanup.enter_context(file.opener())
    try:
        _check_directory(stream, file.size, limits)
        archive = zipfile.ZipFile(stream)
    except (*_ARCHIVE_ERRORS, ValueError, OSError, struct.error) as error:
        raise file.damaged("it is not a complete zip") from error
    members = [m for m in archive.infolist() if m.file_size and not _is_clutter(m.filename)]
    if any(member.flag_bits & 1 for member in members):
        raise refusal(
            Code.UNSUPPORTED_ENCODING, f"{file.name!r} has a password. Zip it without one."
        )
    # zipfile cannot bound the memory that the other methods take.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise refusal(
            Code.UNSUPPORTED_ENCODING,
            f"{file.name!r} is compressed by a method other than deflate. Zip it again with that.",
        )
    # Folders are often named after the patient, and a file's name can appear in an error.
    return [
        ScanFile(base_name(m.filename), m.file_size, partial(_open, archive, m)) for m in members
    ]


def _check_directory(stream: IO[bytes], size: int, limits: Limits) -> None:
    """Refuse a huge directory, which ZipFile would load, by the end record (APPNOTE 4.3.14-16)."""
    stream.seek(max(0, size - (1 << 17)))
    tail = stream.read()
    end = tail.rindex(b"PK\x05\x06", 0, -18)
    entries, directory_bytes = struct.unpack_from("<10xHI", tail, end)
    if tail.endswith(b"PK\x06\x07", 0, end - 16):  # Zip64's record and its locator lie before
        entries, directory_bytes = struct.unpack_from("<32xQQ", tail, end - 76)
    limits.check_files(max(entries // 4, directory_bytes // _ZIP_DIRECTORY_BYTES_A_FILE))


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    try:
        return archive.open(member)
    except (ValueError, OSError, OverflowError) as error:
        raise zipfile.BadZipFile("its entry in the zip is corrupt") from error
