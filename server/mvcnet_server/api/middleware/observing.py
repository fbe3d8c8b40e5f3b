"""Gives each request an id, a log line and a count, and each reply its safety headers."""

import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mvcnet_server.telemetry import REQUESTS, log, request_id

PROBES = ("/healthz", "/readyz")
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),
]


class Observing:
    """The outermost middleware, which sees refusals too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        identifier = secrets.token_hex(8)
        request_id.set(identifier)
        started, status = time.perf_counter(), 0

        async def marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    *_HEADERS,
                    (b"x-request-id", identifier.encode()),
                ]
            await send(message)

        await self._app(scope, receive, marked)
        # The route's template, since a path or a query is the caller's text.
        route, code = getattr(scope.get("route"), "path", "other"), scope.get("problem_code", "")
        REQUESTS.labels(route, status, code).inc()
        if route not in PROBES:
            milliseconds = round(1000 * (time.perf_counter() - started), 1)
            method = scope["method"]
            log("request", method=method, route=route, status=status, code=code, ms=milliseconds)
        return None
