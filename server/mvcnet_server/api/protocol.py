"""Closes connections that never finish their headers, for which uvicorn has no time-out."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mvcnet_server.settings import load_settings


class ImpatientProtocol(HttpToolsProtocol):
    """uvicorn's HTTP, with a timer that runs while headers are awaited."""

    _seconds = 0.0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Start the timer for the first request."""
        super().connection_made(transport)
        ImpatientProtocol._seconds = self._seconds or load_settings().idle_timeout_seconds
        self._wait_for_headers()

    def on_headers_complete(self) -> None:
        """Stop the timer; the body has its own."""
        self._stop_waiting()
        super().on_headers_complete()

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
