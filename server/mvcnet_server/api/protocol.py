"""Adds to uvicorn's HTTP a time-out for headers, declined upgrades, and a short way for bodies."""

import asyncio
import re
from typing import cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mvcnet_server.api.body import SCOPE_KEY, Body
from mvcnet_server.settings import load_settings

_UPGRADE_OR_END_OF_HEADERS = re.compile(rb"\r\n(?:(upgrade):|\r\n)", re.IGNORECASE)


class GatewayProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a timer that runs while headers are awaited."""

    _seconds = 0.0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timer for the first request."""
        super().connection_made(transport)
        GatewayProtocol._seconds = self._seconds or load_settings().idle_timeout_seconds
        self._wait_for_headers()

    def data_received(self, data: bytes | memoryview) -> None:
        """Hide an offer to upgrade, such as Java's of HTTP/2, at which httptools drops the body."""
        found = _UPGRADE_OR_END_OF_HEADERS.search(data) if self._timer else None
        if found and found[1]:  # a name of the same length moves no byte of any body
            data = b"".join((data[: found.start(1)], b"Ignored", data[found.end(1) :]))
        super().data_received(data)

    def on_headers_complete(self) -> None:
        """Stop the timer; the body has its own."""
        self._stop_waiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Offer a chunk to the request's `Body`, before uvicorn would buffer it."""
        taker = cast("Body | None", self.scope.get(SCOPE_KEY))
        if not (taker and taker.offer(body)):
            super().on_body(body)

    def on_response_complete(self) -> None:
        """Start the timer for the next request."""
        if not self.pipeline:
            self._wait_for_headers()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the timer."""
        self._stop_waiting()
        super().connection_lost(exc)

    def _wait_for_headers(self) -> None:
        self._stop_waiting()
        self._timer = self.loop.call_later(self._seconds, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
