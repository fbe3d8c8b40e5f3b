"""Fuzzes our reading of a zip against zipfile's: python tests/fuzz/fuzz_zips.py SECONDS"""

from harness import POLICY, fuzz

# isort: split
import io
import random
import zipfile
import zlib
from contextlib import suppress
from functools import partial

from mvcnet.errors import MvcnetError
from mvcnet.scan.files import ScanFile, in_memory
from mvcnet.scan.streams import shared_reader
from mvcnet.scan.zip_directory import check_readable, read_directory
from mvcnet.scan.zip_members import open_member
from tests.support.rewriting import zipped

MEMBERS = {"ct/ü.dcm": b"slice " * 20, "b": bytes(range(40)), "long": b"0123456789" * 2000}
MOST_BYTES = 1 << 20


def ours(member):
    """A member's bytes, which must be the same however it is read."""
    try:
        whole = member.read()
    except MvcnetError:
        return None
    assert len(whole) == member.size
    steps = random.Random(whole)
    with member.open() as stream:
        for _ in range(3):
            at, count = steps.randrange(member.size + 2), steps.randrange(member.size + 2)
            stream.seek(at)
            assert stream.read(count) == whole[at : at + count]
    return whole


def theirs(data, number):
    with suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return archive.read(archive.infolist()[number])
    return None


def target(data):
    """We give zipfile's bytes or refuse. Where only we read a member, its checksum is right."""
    file, stream = in_memory("a.zip", data), io.BytesIO(data)
    try:
        entries = read_directory(file, stream, POLICY.limits.check_files)
        check_readable(file, entries)
    except MvcnetError as error:
        # We are stricter on purpose about a broken Zip64 record, and in all other refusals.
        if "not a complete zip" in error.detail and "Zip64" not in str(error.__cause__):
            assert theirs(data, 0) is None
        return
    for number, entry in enumerate(entries):
        if not entry.file_size:  # it is passed over, so it must not have been a slice
            assert entry.CRC == 0 or entry.filename.endswith("/")
        elif entry.file_size < MOST_BYTES:
            opener = partial(open_member, shared_reader(stream), entry)
            found, expected = ours(ScanFile("m", entry.file_size, opener)), theirs(data, number)
            if found is not None:
                assert zlib.crc32(found) == entry.CRC and expected in (found, None)
            else:  # zipfile hands out a member that is shorter than stated
                assert expected is None or len(expected) != entry.file_size


class Unseekable(io.BytesIO):
    """zipfile then puts each member's sizes after its data, as streaming writers do."""

    def seek(self, *_):
        raise OSError


def streamed():
    with zipfile.ZipFile(buffer := Unseekable(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"a comment"
        for name, data in MEMBERS.items():
            with archive.open(name, "w", force_zip64=True) as member:
                member.write(data)
    return buffer.getvalue()


if __name__ == "__main__":
    stored = zipped({name: data[:200] for name, data in MEMBERS.items()})
    seeds = [stored, b"a program" + stored, zipped(MEMBERS, zipfile.ZIP_DEFLATED), streamed()]
    zipfile.ZIP64_LIMIT = 1  # so that the next has Zip64's records throughout
    fuzz(target, [*seeds, zipped(MEMBERS, zipfile.ZIP_DEFLATED)])
