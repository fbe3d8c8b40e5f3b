"""Collects the matches of a C-FIND as raw values.

A series has hundreds, and pynetdicom would take longer to make messages and datasets of them than
the lesion's images take to arrive. It is handed every other message, the final reply included.
"""

import io
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from pydicom.filereader import data_element_generator
from pynetdicom import Association
from pynetdicom.dsutils import decode

# The first byte of a fragment says what it is part of, and whether it is the last (PS3.8 E.2).
_OF_A_COMMAND, _LAST = 0b01, 0b10
_PENDING, _NO_DATA_SET = (0xFF00, 0xFF01), 0x0101


class _Collector:
    def __init__(self, forward: Callable[[Any], None]) -> None:
        self.matches: list[bytearray] = []
        self._forward, self._is_in_a_match = forward, False
        self._command: list[tuple[int, bytes]] = []

    def receive(self, primitive: Any) -> None:
        fragments, others = primitive.presentation_data_value_list, []
        for context_id, fragment in fragments:
            if fragment[0] & _OF_A_COMMAND:
                self._command.append((context_id, fragment))
                if fragment[0] & _LAST:
                    others += self._end_command()
            elif self._is_in_a_match:
                self.matches[-1] += fragment[1:]
            else:
                others.append((context_id, fragment))
        if others:
            fragments[:] = others
            self._forward(primitive)

    def _end_command(self) -> list[tuple[int, bytes]]:
        """Begin a match, or else give the command's fragments back."""
        fragments, self._command = self._command, []
        self._is_in_a_match = _brings_a_match(b"".join(piece[1:] for _, piece in fragments))
        if not self._is_in_a_match:
            return fragments
        self.matches.append(bytearray())
        return []


@contextmanager
def collecting(association: Association) -> Iterator[list[bytearray]]:
    """Give a list that fills with the encoded matches of the C-FIND which the block sends."""
    messages: Any = association.dimse
    collector = _Collector(messages.receive_primitive)
    messages.receive_primitive = collector.receive
    try:
        yield collector.matches
    finally:
        del messages.receive_primitive


@lru_cache(maxsize=16)  # a query's matches all come with the same command
def _brings_a_match(command: bytes) -> bool:
    reply = decode(io.BytesIO(command), is_implicit_vr=True, is_little_endian=True)
    return reply.get("Status") in _PENDING and reply.get("CommandDataSetType") != _NO_DATA_SET


def raw_values(match: bytearray, wanted: Collection[int]) -> dict[int, bytes]:
    """Pick the wanted elements, where they have a value, out of a match in implicit VR."""
    elements = data_element_generator(io.BytesIO(match), is_implicit_VR=True, is_little_endian=True)
    values = {int(found.tag): found.value for found in elements if isinstance(found.value, bytes)}
    return {tag: values[tag] for tag in wanted if values.get(tag)}
