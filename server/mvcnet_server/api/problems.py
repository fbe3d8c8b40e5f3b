"""Every failure as an RFC 9457 problem document."""

import errno
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Scope

from mvcnet.errors import Code, MvcnetError, explain, refusal
from mvcnet.schema import Problem
from mvcnet_server.telemetry import log

MEDIA_TYPE = "application/problem+json"
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    503: {"Retry-After": "1"},
}
_HTTP_CODES = {404: Code.NOT_FOUND, 405: Code.METHOD_NOT_ALLOWED}

DOCUMENTED: dict[int | str, dict[str, Any]] = {
    statuses: {
        "description": text,
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    for statuses, text in (("4XX", "Refused; see code and detail"), ("5XX", "Not available now"))
}


def problem_response(error: Exception, scope: Scope) -> Response:
    """Answer any exception with a problem document, and note its code for the log."""
    known = _as_refusal(error)
    scope["problem_code"] = known.code
    problem = Problem(
        title=HTTPStatus(known.status).phrase,
        status=known.status,
        code=known.code,
        detail=known.detail.encode(errors="backslashreplace").decode(),
    )
    headers = _HEADERS.get(known.status)
    if known.status == 405:  # Starlette would list the methods of one route, not of the path
        methods = (
            scope["app"].openapi()["paths"].get(getattr(scope.get("route"), "path", ""), ["get"])
        )
        headers = {"Allow": ", ".join(methods).upper()}
    return Response(problem.model_dump_json(), known.status, headers, MEDIA_TYPE)


async def handle_exception(request: Request, error: Exception) -> Response:
    """Answer FastAPI's own exceptions in the same way."""
    return problem_response(error, request.scope)


def _as_refusal(error: Exception) -> MvcnetError:
    if isinstance(error, MvcnetError):
        return error
    if isinstance(error, HTTPException):
        # FastAPI wraps whatever stops it from reading a JSON body.
        if isinstance(error.__cause__, MvcnetError):
            return error.__cause__
        return refusal(
            _HTTP_CODES.get(error.status_code, Code.MALFORMED_BODY), f"{error.detail}. See /docs."
        )
    if isinstance(error, RequestValidationError):
        return refusal(Code.INVALID_REQUEST, explain(error))
    if isinstance(error, ClientDisconnect):
        return refusal(Code.MALFORMED_BODY, "The client left before the body was complete.")
    log("failure", error)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return refusal(
            Code.STORAGE_UNAVAILABLE, "The gateway's disk is full. Nothing stored was lost."
        )
    if isinstance(error, MemoryError):
        return refusal(Code.OVERLOADED, "The gateway is short of memory. Try again.")
    return refusal(
        Code.INTERNAL_ERROR, "The gateway failed. Its log has the place, under this X-Request-Id."
    )
