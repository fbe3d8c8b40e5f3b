"""Receives a multipart body as it streams in, with its files in a spool."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import IO

from fastapi import Request
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header

from mvcnet.errors import Code, refusal
from mvcnet.scan import Limits, ScanFile
from mvcnet.scan.dicom.elements import Elements
from mvcnet.scan.files import base_name
from mvcnet_server.api.body import SCOPE_KEY, Body
from mvcnet_server.telemetry import timed
from mvcnet_server.uploads.sieve import HEAD_BYTES, Sieve, without_pixels
from mvcnet_server.uploads.spool import Extent, Spool

FILE_FIELDS = ("files", "regions", "annotations")
_MAX_TEXT_BYTES, _MAX_TEXT_FIELDS = 1 << 20, 100
_UNNAMED = "unnamed"
_PATH = re.compile(rb"[^\0-\x1f{[][^\0-\x1f]*")  # one line, and not JSON
_MAX_PATH_BYTES = 1024

type Fields = dict[str, list[str]]


@dataclass
class Upload:
    """A received body: its texts and files by field, and the files' places in the spool."""

    fields: Fields = field(default_factory=dict)
    files: dict[str, list[ScanFile]] = field(default_factory=lambda: {n: [] for n in FILE_FIELDS})
    extents: list[Extent] = field(default_factory=list)


async def receive(
    request: Request,
    spool: IO[bytes] | Spool,
    limits: Limits,
    sieve_for: Callable[[Fields], Sieve | None] = lambda _: None,
) -> Upload:
    """Read a multipart body, and write its files to `spool`.

    `sieve_for` is asked once, with the fields that came before the first scan file.
    """
    media_type, options = parse_options_header(request.headers.get("content-type", ""))
    if media_type != "multipart/form-data":
        raise refusal(
            Code.UNSUPPORTED_MEDIA_TYPE, "Send the request as multipart/form-data (curl -F)."
        )
    receiver = _Receiver(spool, limits, sieve_for)
    body: Body = request.scope[SCOPE_KEY]
    try:
        with timed("receive"), PushMultipartParser(options.get("boundary", "")) as parser:
            await body.pour(lambda chunk: receiver.take(parser.parse(chunk)))
    except MultipartError as error:
        raise refusal(Code.MALFORMED_BODY, f"The multipart body is broken: {error}.") from error
    spool.flush()
    _refuse_paths(receiver.upload)
    return receiver.upload


def _refuse_paths(upload: Upload) -> None:
    """Without its @, curl sends a file's path in place of the file."""
    for name, files in upload.files.items():
        short = (file for file in files if file.name == _UNNAMED and file.size <= _MAX_PATH_BYTES)
        if any(_PATH.fullmatch(file.read()) for file in short):
            raise refusal(
                Code.INVALID_REQUEST,
                f"{name} holds a line of text, not a file. With curl, put @ before the path, as "
                f"in -F {name}=@PATH.",
            )


class _Receiver:
    def __init__(
        self, spool: IO[bytes] | Spool, limits: Limits, sieve_for: Callable[[Fields], Sieve | None]
    ) -> None:
        self.upload = Upload()
        self._spool, self._limits, self._sieve_for = spool, limits, sieve_for
        self._sieve: Sieve | None = None
        self._spooled = self._text_bytes = self._text_fields = self._file_count = 0

    def take(self, events: Iterable[MultipartSegment | bytes | bytearray | None]) -> None:
        for event in events:
            if isinstance(event, MultipartSegment):
                self._begin(event)
            elif event is None:
                self._end()
            else:
                self._add(event)

    def _begin(self, part: MultipartSegment) -> None:
        self._field = part.name or ""
        self._name = base_name(part.filename or "")[-200:] or _UNNAMED
        self._start, self._size = self._spooled, 0
        self._header: Elements | None = None
        self._is_dropped = False
        if self._field in FILE_FIELDS:
            self._file_count += 1
            self._limits.check_files(self._file_count)
        else:
            self._text_fields += 1
            self._check_text()
        if self._field == "files" and not self.upload.files["files"]:
            self._sieve = self._sieve_for(self.upload.fields)
        # Text is held to its end, and a file that the sieve will judge until its header is in.
        is_held = self._field not in FILE_FIELDS or (self._field == "files" and self._sieve)
        self._held = bytearray() if is_held else None

    def _add(self, data: bytes | bytearray) -> None:
        self._size += len(data)
        if self._held is None:
            if not self._is_dropped:
                self._spooled += self._spool.write(data)
        elif self._field not in FILE_FIELDS:
            self._text_bytes += len(data)
            self._check_text()
            self._held += data
        elif self._size < HEAD_BYTES:
            self._held += data
        elif self._sieve:
            held, self._held = self._held, None
            self._header, is_needed = self._sieve.read(self._name, bytes(held + data[:HEAD_BYTES]))
            self._is_dropped = not is_needed
            if is_needed:
                self._spooled += self._spool.write(held) + self._spool.write(data)

    def _end(self) -> None:
        if self._field not in FILE_FIELDS:
            try:
                text = (self._held or b"").decode("utf-8-sig").strip()
            except UnicodeDecodeError:
                raise refusal(
                    Code.INVALID_REQUEST, f"{self._field[:50]!r} is not UTF-8 text."
                ) from None
            if text:  # forms send their unfilled fields as empty ones
                self.upload.fields.setdefault(self._field, []).append(text)
        elif self._is_dropped and self._header:
            self.upload.files["files"].append(without_pixels(self._name, self._size, self._header))
        elif self._size or self._name != _UNNAMED:
            self._spooled += self._spool.write(self._held or b"")
            extent = Extent(self._name, self._start, self._size)
            self.upload.extents.append(extent)
            self.upload.files[self._field].append(
                replace(extent.in_spool(self._spool), header=self._header)
            )

    def _check_text(self) -> None:
        if self._text_bytes > _MAX_TEXT_BYTES or self._text_fields > _MAX_TEXT_FIELDS:
            raise refusal(
                Code.BODY_TOO_LARGE,
                f"The text fields, at {self._field[:50]!r}, pass 1 MiB or {_MAX_TEXT_FIELDS} in "
                f"number. Files belong in the fields {', '.join(FILE_FIELDS)}.",
            )
