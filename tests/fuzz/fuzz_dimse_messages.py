"""Fuzzes the reading of DIMSE messages: python tests/fuzz/fuzz_dimse_messages.py SECONDS"""

from contextlib import suppress

import atheris
from harness import fuzz

with atheris.instrument_imports(["mvcnet_server.pacs.node.dimse"], enable_loader_override=False):
    from mvcnet_server.pacs.node.dimse import messages


def target(data):
    """Only a ValueError, which ends the association, may come of what a PACS sends."""
    fragments = messages.fragments_in(data)
    with suppress(ValueError):
        while True:
            message = messages.next_message(fragments)
            message.number(messages.STATUS)
            messages.raw_values(message.data)


if __name__ == "__main__":
    command = {messages.STATUS: 0xFF00, messages.SOP_INSTANCE_UID: "1.2.3"}
    match = b"\x08\x00\x18\x00\x04\x00\x00\x001.23"
    sizes = [(data, size) for data in (b"", match) for size in (16, 1024)]
    fuzz(target, [b"".join(messages.encoded_fragments(1, command, *each)) for each in sizes])
