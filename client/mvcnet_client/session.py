"""One request to a gateway, with its retries and errors."""

import os
import ssl
import time
from collections.abc import Callable
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.schema import Problem
from mvcnet_client.form import Form

DEFAULT_URL = "http://localhost:8080"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS, _LONGEST_WAIT_SECONDS = 5.0, 30.0
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout)


class Session:
    """A gateway's address and key. `exchange` carries one request there and back."""

    def __init__(
        self,
        url: str,
        api_key: str | None,
        timeout_seconds: float,
        retries: int,
        exchange: Callable[[httpx.Request], httpx.Response],
    ) -> None:
        try:
            self.url = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise refusal(
                Code.INVALID_SETTINGS, f"The gateway's URL is not valid: {error}."
            ) from error
        api_key = (api_key or os.environ.get("MVCNET_API_KEY", "")).strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise refusal(Code.INVALID_SETTINGS, "An API key is printable ASCII, and this is not.")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        self._timeout = httpx.Timeout(timeout_seconds, connect=_CONNECT_SECONDS).as_dict()
        self._retries = retries
        self._exchange = exchange

    def send(
        self, method: str, path: str, form: Form | None = None, repeatable: bool = True, **body: Any
    ) -> httpx.Response:
        """Send a request until it succeeds, or raise the gateway's refusal.

        A call that is not `repeatable` is retried only where the gateway cannot have acted.
        """
        url = self.url.copy_with(raw_path=self.url.raw_path.rstrip(b"/") + path.encode())
        headers = self._headers | ({"Host": url.netloc.decode(), **form.headers} if form else {})
        request = httpx.Request(
            method, url, headers=headers, stream=form, extensions={"timeout": self._timeout}, **body
        )
        for attempt in range(self._retries + 1):
            wait = 0.25 * 2**attempt
            try:
                response = self._exchange(request)
            except httpx.TransportError as error:
                failure = refusal(
                    Code.GATEWAY_UNREACHABLE,
                    f"No answer from {url.scheme}://{url.netloc.decode()} ({type(error).__name__}: "
                    f"{error}). Check the address, and that `mvcnet serve` is running.",
                )
                was_dropped = repeatable and not isinstance(error, httpx.TimeoutException)
                if not (was_dropped or isinstance(error, _NEVER_SENT)):
                    break
            else:
                if response.is_success:
                    return response
                failure = _failure(response)
                if response.status_code != 503:
                    break
                asked = response.headers.get("Retry-After", "")
                if asked.isdigit():
                    wait += int(asked)
            if attempt < self._retries:
                time.sleep(min(wait, _LONGEST_WAIT_SECONDS))
        raise failure

    def ask[Reply: BaseModel](
        self, reply: type[Reply], method: str, path: str, **request: Any
    ) -> Reply:
        """Send a request, and parse its answer as `reply`."""
        response = self.send(method, path, **request)
        try:
            return reply.model_validate_json(response.content)
        except ValidationError:
            raise _failure(response) from None


def http_options(url: httpx.URL, ca_file: str | None) -> dict[str, Any]:
    """Choose the certificates and proxies with which an httpx client calls this gateway."""
    if url.scheme == "https":  # httpx would not read this for a gateway on this host
        ca_file = ca_file or os.environ.get("SSL_CERT_FILE")
    # Loading certificates takes longer than a diagnosis, and plain HTTP needs none.
    verify = ssl.create_default_context(cafile=ca_file) if ca_file else url.scheme == "https"
    # A proxy from the environment has no business seeing what stays on this host.
    return {"verify": verify, "trust_env": url.host not in _LOOPBACK_HOSTS}


def _failure(response: httpx.Response) -> MvcnetError:
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        return refusal(
            Code.BODY_TOO_LARGE if response.status_code == 413 else Code.GATEWAY_UNREACHABLE,
            f"The reply (HTTP {response.status_code}) is not a gateway's. Check the address, and "
            "any proxy in front of it.",
        )
    try:
        return refusal(Code(problem.code), problem.detail)
    except ValueError:  # a code of a later release
        return refusal(Code.INTERNAL_ERROR, f"{problem.detail} [{problem.code}]")
