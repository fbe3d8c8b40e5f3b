"""A multipart body that opens one file at a time, and can be sent again."""

import asyncio
import json
import secrets
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import httpx

from mvcnet.geometry import Region
from mvcnet.scan import ScanFile
from mvcnet.scan.files import base_name, in_memory

_CHUNK_BYTES = 1 << 20


class Form(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A multipart body of fields and files.

    Fields go first, so that the gateway can drop the slices that it does not need. A tuple is
    sent as a repeated field.
    """

    def __init__(self, fields: Mapping[str, Any], **files: Sequence[ScanFile]) -> None:
        boundary = secrets.token_hex(32)
        start = f"--{boundary}\r\nContent-Disposition: form-data; name="
        self._pieces: list[bytes | ScanFile] = []
        for name, value in fields.items():
            values = value if isinstance(value, tuple) else [value]
            for item in values:
                if item is not None:
                    text = item if isinstance(item, str) else json.dumps(item)
                    self._pieces.append(f'{start}"{name}"\r\n\r\n{text}\r\n'.encode())
        for name, members in files.items():
            for file in members:
                shown = quote(base_name(file.name), safe=" +,()[]", errors="replace")
                head = f'{start}"{name}"; filename="{shown}"\r\n\r\n'
                self._pieces += [head.encode(), file, b"\r\n"]
        self._pieces.append(f"--{boundary}--\r\n".encode())
        size = sum(p.size if isinstance(p, ScanFile) else len(p) for p in self._pieces)
        self.headers = {
            "Content-Type": f"multipart/form-data; boundary={boundary}",
            "Content-Length": str(size),
        }

    def __iter__(self) -> Iterator[bytes]:
        pending = b""
        for piece in self._pieces:
            if isinstance(piece, bytes):
                pending += piece
                continue
            with piece.open() as stream:
                while chunk := stream.read(_CHUNK_BYTES):
                    pending += chunk
                    if len(pending) >= _CHUNK_BYTES // 4:
                        yield pending
                        pending = b""
        yield pending

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = iter(self)
        while chunk := await asyncio.to_thread(next, chunks, b""):
            yield chunk


def region_files(regions: Sequence[Region]) -> list[ScanFile]:
    """Encode Regions as the files of a form."""
    return [in_memory("region", region.to_bytes()) for region in regions]
