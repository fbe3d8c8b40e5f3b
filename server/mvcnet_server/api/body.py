"""A request's body: bounded in size and time, and handed over straight from the socket."""

import asyncio
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope

from mvcnet.errors import Code, refusal
from mvcnet_server.settings import Settings

SCOPE_KEY = "mvcnet.body"
_MAX_JSON_BYTES = 1 << 20
_UPLOAD_PATHS = ("/v1/diagnose", "/v1/lesions", "/v1/scans")


class Body:
    """One request's body. Waiting spends an allowance, which bytes earn back at the least rate."""

    def __init__(self, scope: Scope, receive: Receive, settings: Settings) -> None:
        self._receive, self._settings = receive, settings
        self._clock = asyncio.get_running_loop().time
        self._limit = settings.max_body_bytes if scope["path"] in _UPLOAD_PATHS else _MAX_JSON_BYTES
        self._received, self._allowance_seconds = 0, settings.idle_timeout_seconds
        self._waiting_since = 0.0
        self._consume: Callable[[bytes], None] | None = None
        self._error: Exception | None = None
        self._announced = int(Headers(scope=scope).get("content-length", 0))

    async def receive(self) -> Message:
        """Wait for the next ASGI message."""
        self._check_size(self._announced)  # only now, so that a wrong path is told as that
        self._waiting_since = self._clock()
        while True:
            deadline, received = self._waiting_since + self._allowance_seconds, self._received
            try:
                async with asyncio.timeout_at(deadline):
                    message = await self._receive()
            except TimeoutError:
                if self._received > received:  # chunks that were offered have moved the deadline
                    continue
                raise refusal(
                    Code.UPLOAD_TOO_SLOW, "The upload stalled or crawled. Send it again."
                ) from None
            if self._error:
                raise self._error
            self._count(len(message.get("body", b"")))
            return message

    async def pour(self, consume: Callable[[bytes], None]) -> None:
        """Give every chunk to `consume`, in order, whether it is received or offered."""
        try:
            while True:
                message = await self.receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
                if message.get("body"):
                    consume(message["body"])
                if not message.get("more_body"):
                    return
                self._consume = consume  # only now does no earlier chunk wait in the server
        finally:
            self._consume = None

    def offer(self, chunk: bytes) -> bool:
        """Take a chunk from the HTTP parser if the body is being poured, and say if it was taken.

        As an ASGI message, each would cost two copies, a timer and a turn of the event loop.
        """
        if self._consume is None:
            return False
        try:
            self._count(len(chunk))
            self._consume(chunk)
        except Exception as error:  # the chunk then goes as a message, and wakes `receive`
            self._consume, self._error = None, error
        return self._error is None

    def _count(self, size: int) -> None:
        self._received += size
        self._check_size(self._received)
        settings, now = self._settings, self._clock()
        earned = size / settings.min_upload_bytes_per_second - (now - self._waiting_since)
        allowance = min(self._allowance_seconds + earned, settings.idle_timeout_seconds)
        self._allowance_seconds, self._waiting_since = allowance, now

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise refusal(
                Code.BODY_TOO_LARGE,
                f"The body is larger than the limit of {self._limit} bytes. Send only the lesion's "
                "series, or use the SDK, which sends only the lesion.",
            )
