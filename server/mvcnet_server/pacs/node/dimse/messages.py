"""DIMSE messages (PS3.7, 9.3), and the fragments in which they travel (PS3.8, 9.3.5 and E)."""

import io
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pydicom.filereader import data_element_generator

SOP_CLASS_UID = 0x0002
COMMAND_FIELD = 0x0100
MESSAGE_ID = 0x0110
ANSWERED_ID = 0x0120
MOVE_DESTINATION = 0x0600
PRIORITY = 0x0700
STATUS = 0x0900
SOP_INSTANCE_UID = 0x1000
FAILED_COUNT = 0x1022
_GROUP_LENGTH, _DATA_SET_TYPE = 0x0000, 0x0800

# A response has its request's command field, with one more bit.
C_STORE, C_GET, C_FIND, C_MOVE, C_ECHO, RESPONSE = 0x01, 0x10, 0x20, 0x21, 0x30, 0x8000
SUCCESS, OUT_OF_RESOURCES = 0x0000, 0xA700
_WITH_DATA_SET, _NO_DATA_SET = 0x0001, 0x0101

_ELEMENT = struct.Struct("<HHI")
_FRAGMENT = struct.Struct(">IBB")  # the length of what follows it, a context's ID, and these flags
_OF_A_COMMAND, _LAST = 0b01, 0b10

type Command = Mapping[int, int | str]


class Fragment(NamedTuple):
    """A piece of a command or of a data set."""

    context_id: int
    flags: int
    data: memoryview


@dataclass(frozen=True)
class Message:
    """A command that has arrived, as raw values by their tags, and its encoded data set."""

    context_id: int
    command: Mapping[int, bytes]
    data: bytes

    def number(self, tag: int) -> int | None:
        """Read one of the command's numbers, if it has that one."""
        return int.from_bytes(self.command[tag][:2], "little") if tag in self.command else None


def raw_values(encoded: bytes) -> dict[int, bytes]:
    """List the elements that have a value, of a data set in implicit VR."""
    stream = io.BytesIO(encoded)
    try:
        elements = list(data_element_generator(stream, is_implicit_VR=True, is_little_endian=True))
    except Exception as error:  # pydicom's errors have no common base
        raise ValueError("a data set is corrupt") from error
    return {int(e.tag): e.value for e in elements if isinstance(e.value, bytes) and e.value}


def encoded_fragments(
    context_id: int, command: Command, data: bytes, most_bytes: int
) -> Iterator[bytes]:
    """Encode a message as fragments, none of which is longer than `most_bytes`."""
    command = {**command, _DATA_SET_TYPE: _WITH_DATA_SET if data else _NO_DATA_SET}
    step = (most_bytes - _FRAGMENT.size) // 2 * 2  # a fragment's length must be even
    for kind, whole in ((_OF_A_COMMAND, _encoded_command(command)), (0, data)):
        for start in range(0, len(whole), step):
            piece = whole[start : start + step]
            flags = kind | (_LAST if start + step >= len(whole) else 0)
            yield _FRAGMENT.pack(len(piece) + 2, context_id, flags) + piece


def _encoded_command(command: Command) -> bytes:
    elements = b""
    for tag, value in sorted(command.items()):
        raw = value.to_bytes(2, "little") if isinstance(value, int) else value.encode("latin-1")
        if len(raw) % 2:
            raw += b" " if tag == MOVE_DESTINATION else b"\0"
        elements += _ELEMENT.pack(0, tag, len(raw)) + raw
    return _ELEMENT.pack(0, _GROUP_LENGTH, 4) + len(elements).to_bytes(4, "little") + elements


def fragments_in(body: bytes | bytearray) -> Iterator[Fragment]:
    """Split the body of a P-DATA-TF. One that is malformed raises ValueError."""
    rest = memoryview(body)
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        if not _FRAGMENT.size <= end <= len(rest):
            raise ValueError("a fragment does not fit its PDU")
        _, context_id, flags = _FRAGMENT.unpack_from(rest)
        yield Fragment(context_id, flags, rest[_FRAGMENT.size : end])
        rest = rest[end:]


def next_message(fragments: Iterable[Fragment]) -> Message:
    """Take one message's fragments from an iterator. A malformed one raises ValueError."""
    context_id, encoded = _joined(fragments, _OF_A_COMMAND)
    bare = Message(context_id, raw_values(encoded), b"")
    if bare.number(_DATA_SET_TYPE) in (_NO_DATA_SET, None):
        return bare
    return Message(context_id, bare.command, _joined(fragments, 0)[1])


def _joined(fragments: Iterable[Fragment], kind: int) -> tuple[int, bytes]:
    pieces = []
    for fragment in fragments:
        if fragment.flags & _OF_A_COMMAND != kind:
            break
        pieces.append(fragment.data)
        if fragment.flags & _LAST:
            return fragment.context_id, b"".join(pieces)
    raise ValueError("a message is incomplete")
