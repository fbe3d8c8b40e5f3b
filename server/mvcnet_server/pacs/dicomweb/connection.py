"""What a worker keeps for one PACS between requests: its sockets, its token and its state."""

import ssl
import threading
from functools import cache
from typing import Any

import httpx

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet_server.pacs.dicomweb.credentials import Credentials
from mvcnet_server.pacs.dicomweb.peer import Patience, Peer
from mvcnet_server.settings import Pacs
from mvcnet_server.telemetry import PACS_CALLS, PACS_UP

DICOM_JSON = "application/dicom+json"
_OPENING = threading.Lock()


class Connection:
    """Makes authorized calls to a PACS, and counts them in the metrics."""

    def __init__(self, name: str, pacs: Pacs) -> None:
        self._name, self._root = name, pacs.url.rstrip("/")
        self.timeout_seconds = pacs.timeout_seconds
        self.is_single_part = False  # once it has turned out to send instances only so
        self._peer = Peer(f"The PACS {name!r}", _trust(pacs), pacs.timeout_seconds, self._observe)
        self._credentials = Credentials(name, pacs)
        self.error = self._peer.error

    def call(
        self, method: str, path: str, patience: Patience, headers: dict[str, str], **request: Any
    ) -> httpx.Response:
        """Make a call. If its token is refused and there is a newer one, make it again."""

        def send(proof: str | None) -> httpx.Response:
            proven = headers | ({"Authorization": proof} if proof else {})
            return self._peer.send(method, self._root + path, patience, headers=proven, **request)

        proof = self._proof(patience, None)
        reply = send(proof)
        if reply.status_code != 401:
            return reply
        renewed = self._proof(patience, proof)
        return reply if renewed == proof else send(renewed)

    def _proof(self, patience: Patience, refused: str | None) -> str | None:
        try:
            return self._credentials.header(patience, refused)
        except MvcnetError:
            self._count("no_token", is_up=False)
            raise

    def _observe(self, outcome: int | Code) -> None:
        """A PACS that turns one call down is up. One that cannot serve the gateway is not."""
        is_up = isinstance(outcome, int) and (
            outcome < 300 or 400 <= outcome < 500 or outcome == 501
        )
        self._count(str(outcome), is_up and outcome != 401)

    def _count(self, outcome: str, is_up: bool) -> None:
        PACS_CALLS.labels(self._name, outcome).inc()
        PACS_UP.labels(self._name).set(is_up)


def connection_to(name: str, pacs: Pacs) -> Connection:
    """Give this process's one connection to a PACS."""
    try:
        with _OPENING:
            return _opened(name, pacs)
    except OSError:
        PACS_UP.labels(name).set(0)
        detail = f"The ca_file of the PACS {name!r} cannot be read as PEM certificates."
        raise refusal(Code.PACS_UNREACHABLE, detail) from None


@cache
def _opened(name: str, pacs: Pacs) -> Connection:
    return Connection(name, pacs)


def _trust(pacs: Pacs) -> ssl.SSLContext:
    if pacs.ca_file:
        return ssl.create_default_context(cafile=pacs.ca_file)
    return httpx.create_ssl_context(trust_env=False)
