"""Lists a zip's members, and refuses a zip whose members cannot all be listed and read."""

import struct
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from mvcnet.errors import Code, refusal
from mvcnet.scan.files import UNPACKING_ERRORS, ScanFile
from mvcnet.scan.streams import MOST_INFLATION

# ZipFile loads the whole directory at once, so its size must count as well as its entries.
_MOST_BYTES_AN_ENTRY = 256
_DIRECTORY_ERRORS = (*UNPACKING_ERRORS, ValueError, OverflowError, OSError, struct.error)


@dataclass(frozen=True)
class _EndRecord:
    """What the end of a zip says of its directory (APPNOTE 4.3.14 to 16)."""

    earlier_parts: int
    entries: int
    directory_bytes: int


def read_directory(
    file: ScanFile, stream: IO[bytes], count_entries: Callable[[int], None]
) -> list[zipfile.ZipInfo]:
    """List a zip's entries. `count_entries` may refuse their number before they are loaded."""
    try:
        end = _read_end_record(stream, file.size)
        if end.earlier_parts:
            raise refusal(
                Code.UNSUPPORTED_ENCODING,
                f"{file.name!r} is the last part of a split zip. Unpack it, or zip it as one file.",
            )
        count_entries(max(end.entries, end.directory_bytes // _MOST_BYTES_AN_ENTRY))
        entries = zipfile.ZipFile(stream).infolist()
    except _DIRECTORY_ERRORS as error:
        raise file.damaged("it is not a complete zip") from error
    # ZipFile takes all that follows a corrupt length for one entry's comment, and says nothing.
    if len(entries) < end.entries:
        raise file.damaged(f"its directory lists only {len(entries)} of its {end.entries} entries")
    # Empty members are never opened, so this one would be a missing slice.
    if any(e.CRC and not e.file_size and not e.filename.endswith("/") for e in entries):
        raise file.damaged("its directory gives no size for a member that has contents")
    return entries


def check_readable(file: ScanFile, members: list[zipfile.ZipInfo]) -> None:
    """Refuse a zip unless these members are plainly stored or deflated, and of a possible size."""
    if any(member.flag_bits & 1 for member in members):
        raise refusal(
            Code.UNSUPPORTED_ENCODING, f"{file.name!r} has a password. Zip it without one."
        )
    # The memory that the other methods take cannot be bounded.
    if any(m.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for m in members):
        raise refusal(
            Code.UNSUPPORTED_ENCODING,
            f"{file.name!r} is compressed by a method other than deflate. Unpack it, or zip it "
            "with deflate.",
        )
    if any(member.file_size > MOST_INFLATION * file.size for member in members):
        raise file.damaged("its directory gives a size that it cannot hold")


def _read_end_record(stream: IO[bytes], size: int) -> _EndRecord:
    stream.seek(max(0, size - (1 << 17)))
    tail = stream.read()
    end = tail.rindex(b"PK\x05\x06", 0, -18)
    has_zip64_locator = end >= 76 and tail.startswith(b"PK\x06\x07", end - 20)
    if not has_zip64_locator:
        return _EndRecord(*struct.unpack_from("<4xH4xHI", tail, end))
    if not tail.startswith(b"PK\x06\x06", end - 76):
        raise zipfile.BadZipFile("its Zip64 record is not before its locator")
    return _EndRecord(*struct.unpack_from("<16xI12xQQ", tail, end - 76))
