"""Lets a request in if it is allowed and there is room, and bounds its body's size and time."""

from starlette.types import ASGIApp, Receive, Scope, Send

from mvcnet.errors import Code, refusal
from mvcnet_server.api.body import SCOPE_KEY, Body
from mvcnet_server.api.middleware.access import check_access
from mvcnet_server.api.problems import problem_response
from mvcnet_server.settings import Settings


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
            body = scope[SCOPE_KEY] = Body(scope, receive, self._settings)
            await self._app(scope, body.receive, send)
        except Exception as error:
            await problem_response(error, scope)(scope, receive, send)
        finally:
            self._active -= weight
            scope.pop(SCOPE_KEY, None)  # they refer to each other
        return None
