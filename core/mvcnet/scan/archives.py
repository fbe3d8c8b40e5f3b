"""Opens the zip, tar and gzip files among a scan's files, within the scan's limits."""

import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import IO, Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.files import ScanFile, base_name
from mvcnet.scan.policy import Policy
from mvcnet.scan.streams import (
    CHUNK_BYTES,
    GZIP_MAGIC,
    MOST_INFLATION,
    ReadAt,
    inflated,
    shared_reader,
    skip_to,
    window,
)
from mvcnet.scan.volume import VOLUME_SUFFIXES
from mvcnet.scan.zip_directory import check_readable, read_directory
from mvcnet.scan.zip_members import open_member

_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_UNREAD_ARCHIVES = {
    b"BZh": "bzip2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!\x1a\x07": "RAR",
}
_ENTRIES_A_FILE = 4  # folders and clutter have entries too
_TAR_BLOCK_BYTES = 512
_MAX_TAR_HEADER_BYTES = 1 << 14
_DEEPEST_NESTING = 4
_TAR_ERRORS = (tarfile.TarError, ValueError, IndexError, OverflowError, OSError, RecursionError)


def unpacked(files: Iterable[ScanFile], policy: Policy, cleanup: ExitStack) -> list[ScanFile]:
    """Replace each archive by its members, and each gzipped DICOM file by its contents.

    Members are read in place. Only an archive that is itself compressed is copied, to one
    temporary file, since its members could not be reached without inflating all before them.
    """
    unpacker = _Unpacker(policy, cleanup)
    unpacker.add([file for file in files if not _is_clutter(file.name)], depth=0)
    return unpacker.found


class _Unpacker:
    def __init__(self, policy: Policy, cleanup: ExitStack) -> None:
        self.found: list[ScanFile] = []
        self._policy, self._limits, self._cleanup = policy, policy.limits, cleanup
        self._found_bytes = self._copied_bytes = self._entries = 0
        self._bytes_at_depth: Counter[int] = Counter()

    def add(self, files: list[ScanFile], depth: int) -> None:
        self._bytes_at_depth[depth] += sum(file.size for file in files)
        self._limits.check_unpacked(self._bytes_at_depth[depth])
        for file in files:
            kind = _kind(file, is_alone=len(files) == 1)
            if kind in ("plain", "dicom.gz"):
                self.found.append(file if kind == "plain" else _gunzipped(file))
                self._found_bytes += self.found[-1].size
                self._limits.check_files(len(self.found))
                self._limits.check_unpacked(self._found_bytes)
                continue
            if depth >= _DEEPEST_NESTING:
                raise refusal(
                    Code.UNSUPPORTED_ENCODING,
                    f"{file.name!r} lies within {depth} other archives. Unpack the outer ones.",
                )
            is_gzipped = kind.endswith(".gz")
            archive = self._copy(file, is_gzipped) if depth or is_gzipped else file
            with archive.open():  # for its refusal, where the file cannot be read
                stream = self._cleanup.enter_context(archive.opener())
            list_members = self._zip_members if kind.startswith("zip") else self._tar_members
            self.add(list_members(archive, stream), depth + 1)

    @cached_property
    def _copies(self) -> IO[bytes]:
        # On a gateway it has a name, so that it counts towards the size of a held scan's folder.
        # Elsewhere it has none, so that not even a kill leaves voxels behind.
        folder = self._policy.scratch_dir
        create: Any = tempfile.NamedTemporaryFile if folder else tempfile.TemporaryFile
        copies: IO[bytes] = create(dir=folder)
        self._cleanup.callback(_close, copies)
        return copies

    @cached_property
    def _copies_reader(self) -> ReadAt:
        return shared_reader(self._copies)

    def _copy(self, file: ScanFile, is_gzipped: bool) -> ScanFile:
        start, copies = self._copied_bytes, self._copies
        with file.open() as stored:
            stream = inflated(stored, MOST_INFLATION * file.size) if is_gzipped else stored
            while chunk := stream.read(CHUNK_BYTES):
                self._limits.check_unpacked(self._copied_bytes + len(chunk))
                copies.seek(self._copied_bytes)  # the file may itself be read from the copies
                self._copied_bytes += copies.write(chunk)
        size = self._copied_bytes - start
        return ScanFile(file.name, size, partial(window, self._copies_reader, start, size))

    def _count_entries(self, count: int) -> None:
        self._entries += count
        self._limits.check_files(self._entries // _ENTRIES_A_FILE)

    def _zip_members(self, file: ScanFile, stream: IO[bytes]) -> list[ScanFile]:
        entries = read_directory(file, stream, self._count_entries)
        members = [m for m in entries if m.file_size and not _is_clutter(m.filename)]
        check_readable(file, members)
        reader = shared_reader(stream)
        # Folders are often named after the patient, and a file's name can appear in an error.
        return [
            ScanFile(base_name(m.filename), m.file_size, partial(open_member, reader, m))
            for m in members
        ]

    def _tar_members(self, file: ScanFile, stream: IO[bytes]) -> list[ScanFile]:
        members, reader, end = [], shared_reader(stream), 0
        headers: Any = _TarHeaders(stream)
        try:
            with tarfile.open(fileobj=headers, mode="r:") as archive:
                for entry in archive:
                    self._count_entries(1)
                    if entry.size < 0 or entry.offset_data <= end or entry.issparse():
                        raise tarfile.ReadError("an entry is corrupt or sparse")
                    blocks = -(-entry.size // _TAR_BLOCK_BYTES) if entry.isreg() else 0
                    end = entry.offset_data + blocks * _TAR_BLOCK_BYTES
                    if blocks and not _is_clutter(entry.name):
                        opener = partial(window, reader, entry.offset_data, entry.size)
                        members.append(ScanFile(base_name(entry.name), entry.size, opener))
            # tarfile takes a corrupt or missing header for the end, which is a block of zeros.
            stream.seek(end)
            if stream.read(_TAR_BLOCK_BYTES) != bytes(_TAR_BLOCK_BYTES):
                raise tarfile.ReadError("the end is missing")
        except _TAR_ERRORS as error:
            raise file.damaged("it is not a complete tar of ordinary files") from error
        return members


class _TarHeaders:
    """What tarfile reads through, since it would load a header of any stated length."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_TAR_HEADER_BYTES:
            raise tarfile.ReadError("a header is too long")
        return self._stream.read(size)


def _kind(file: ScanFile, is_alone: bool) -> str:
    """Tell plain, zip, tar, zip.gz, tar.gz and dicom.gz apart.

    Among many files only those with an archive's ending are looked into, which saves opening all.
    """
    name = file.name.lower()
    if file.header is not None or name.endswith(VOLUME_SUFFIXES):
        return "plain"
    if not (is_alone or name.endswith((".zip", ".tar", ".tgz", ".gz"))):
        return "plain"
    with file.open() as stream:
        head = stream.read(_TAR_BLOCK_BYTES)
    if is_alone:  # beside a scan's own files, such an archive is passed over like any other file
        _check_is_read(file, head)
    if not head.startswith(GZIP_MAGIC):
        return _archive_kind(head, name) or "plain"
    head, name = b"", name.removesuffix(".gz").replace(".tgz", ".tar")
    with suppress(MvcnetError), file.open() as stream:  # if it is corrupt, its name alone decides
        head = inflated(stream, _TAR_BLOCK_BYTES).read(_TAR_BLOCK_BYTES)
    if head[128:132] == b"DICM" or name.endswith((".dcm", ".dicom", ".ima")):
        return "dicom.gz"
    kind = _archive_kind(head, name)
    return f"{kind}.gz" if kind else "plain"


def _check_is_read(file: ScanFile, head: bytes) -> None:
    for magic, packer in _UNREAD_ARCHIVES.items():
        if head.startswith(magic) and head[128:132] != b"DICM":  # a preamble may hold anything
            raise refusal(
                Code.UNSUPPORTED_ENCODING,
                f"{file.name!r} is packed with {packer}, which is not read. Unpack it, or pack it "
                "as .zip, .tar or .tar.gz.",
            )


def _archive_kind(head: bytes, name: str) -> str | None:
    if head.startswith(_ZIP_MAGIC):
        return "zip"
    if head[257:262] == b"ustar" or name.endswith(".tar"):
        return "tar"
    return "zip" if name.endswith(".zip") else None


def _is_clutter(name: str) -> bool:
    return "__MACOSX/" in name or base_name(name).startswith("._")


def _gunzipped(file: ScanFile) -> ScanFile:
    """gzip's last four bytes state the size, and no more than that is ever inflated."""
    with file.open() as stream:
        skip_to(stream, max(0, file.size - 4))
        size = min(int.from_bytes(stream.read(4), "little"), MOST_INFLATION * file.size)

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with file.opener() as stored:
            stream = inflated(stored, size)
            yield stream
            if stream.tell() >= size:
                stream.read(1)  # reaches the checksum

    opener: Any = opened
    return ScanFile(file.name, size, opener)


def _close(copies: IO[bytes]) -> None:
    with suppress(FileNotFoundError):  # a held scan's folder may have been deleted first
        copies.close()
