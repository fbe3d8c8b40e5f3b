"""Lets a request in if it is allowed and there is room, and bounds its body's size and time."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mvcnet.errors import Code, refusal
from mvcnet_server.api.middleware.access import check_access
from mvcnet_server.api.problems import problem_response
from mvcnet_server.settings import Settings

_MAX_JSON_BYTES = 1 << 20
_UPLOAD_PATHS = ("/v1/diagnose", "/v1/lesions", "/v1/scans")


class Admission:
    """The middleware that refuses a request before its route runs."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings, self._active = app, settings, 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        weight = int(scope["path"].startswith("/v1/"))
        self._active += weight
        try:
            check_access(scope, self._settings)
            if weight and self._active > self._settings.max_requests:
                raise refusal(Code.OVERLOADED, "The gateway is busy. Try again shortly.")
            await self._app(scope, self._bounded(scope, receive), send)
        except Exception as error:
            await problem_response(error, scope)(scope, receive, send)
        finally:
            self._active -= weight
        return None

    def _bounded(self, scope: Scope, receive: Receive) -> Receive:
        settings, clock = self._settings, asyncio.get_running_loop().time
        limit = settings.max_body_bytes if scope["path"] in _UPLOAD_PATHS else _MAX_JSON_BYTES
        received, allowance = 0, settings.idle_timeout_seconds

        def check_size(size: int) -> None:
            if size > limit:
                raise refusal(
                    Code.BODY_TOO_LARGE,
                    f"The body is larger than the limit of {limit} bytes. Send only the lesion's "
                    "series, or use the SDK, which sends only the lesion.",
                )

        async def bounded() -> Message:
            """Waiting spends an allowance, which bytes earn back at the least rate accepted."""
            nonlocal received, allowance
            started = clock()
            try:
                async with asyncio.timeout(allowance):
                    message = await receive()
            except TimeoutError:
                raise refusal(
                    Code.UPLOAD_TOO_SLOW, "The upload stalled or crawled. Send it again."
                ) from None
            size = len(message.get("body", b""))
            received += size
            check_size(received)
            earned = size / settings.min_upload_bytes_per_second - (clock() - started)
            allowance = min(allowance + earned, settings.idle_timeout_seconds)
            return message

        check_size(int(Headers(scope=scope).get("content-length", 0)))
        return bounded
