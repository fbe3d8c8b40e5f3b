"""The Authorization header for a PACS, from a password or from a token that may expire."""

import base64
import re
import ssl
import threading
import time
from urllib.parse import quote_plus

import httpx
from pydantic import BaseModel, ValidationError

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet_server.pacs.dicomweb.peer import Patience, Peer
from mvcnet_server.settings import OAuth, Pacs

_TOKEN = re.compile(r"[!-~]+")
_EARLY_SECONDS = 60
# The only words of a token service's refusal that are passed on (RFC 6749, 5.2).
_OAUTH_ERRORS = re.compile(
    r"invalid_(request|client|grant|scope)|unauthorized_client|unsupported_grant_type"
)


class Credentials:
    """What one PACS's settings give to prove who the gateway is."""

    def __init__(self, name: str, pacs: Pacs) -> None:
        self._name, self._pacs = name, pacs
        self._granted = _GrantedTokens(name, pacs, pacs.oauth) if pacs.oauth else None

    def header(self, patience: Patience, refused: str | None = None) -> str | None:
        """Give the header's value. After a 401, give the one that was `refused` for a newer one."""
        pacs = self._pacs
        if self._granted:
            stale = refused and refused.removeprefix("Bearer ")
            return self._bearer(self._granted.token(patience, stale), "oauth")
        if pacs.token_file:
            try:
                return self._bearer(pacs.token_file.read_text("utf-8-sig", "replace"), "token_file")
            except OSError as error:
                raise self._unusable(f"token_file cannot be read: {error.strerror}") from None
        if pacs.bearer_token:
            return self._bearer(pacs.bearer_token.get_secret_value(), "bearer_token")
        if pacs.username:
            return _basic(pacs.username, pacs.password.get_secret_value() if pacs.password else "")
        return None

    def _bearer(self, token: str, setting: str) -> str:
        if not _TOKEN.fullmatch(token.strip()):
            raise self._unusable(f"{setting} gives no token, which is one word of ASCII")
        return f"Bearer {token.strip()}"

    def _unusable(self, why: str) -> MvcnetError:
        return refusal(Code.PACS_REFUSED, f"The PACS {self._name!r} cannot be called. Its {why}.")


class _Grant(BaseModel):
    access_token: str
    expires_in: float | None = None


class _GrantedTokens:
    """The client credentials grant (RFC 6749, 4.4). All of a worker's threads share one token."""

    def __init__(self, name: str, pacs: Pacs, oauth: OAuth) -> None:
        self._oauth, self._lock = oauth, threading.Lock()
        self._token, self._good_until = "", 0.0
        self._failure: tuple[float, MvcnetError] | None = None
        # A PACS with a private CA may still take its tokens from a public service.
        trust: ssl.SSLContext = httpx.create_ssl_context(trust_env=False)
        if pacs.ca_file:
            trust.load_verify_locations(pacs.ca_file)
        self._peer = Peer(f"The token service of the PACS {name!r}", trust, pacs.timeout_seconds)

    def token(self, patience: Patience, stale: str | None) -> str:
        asked_at = time.monotonic()
        with self._lock:
            # Those who queued behind a try that failed do not each wait for one of their own.
            if self._failure and self._failure[0] > asked_at:
                raise refusal(self._failure[1].code, self._failure[1].detail)
            if self._token == stale or time.monotonic() >= self._good_until:
                self._renew(patience)
            return self._token

    def _renew(self, patience: Patience) -> None:
        try:
            grant = self._ask(patience)
        except MvcnetError as error:
            self._failure = time.monotonic(), refusal(error.code, error.detail)
            raise
        life_seconds = float("inf") if grant.expires_in is None else grant.expires_in
        self._token = grant.access_token.strip()
        self._good_until = time.monotonic() + max(life_seconds - _EARLY_SECONDS, life_seconds / 2)

    def _ask(self, patience: Patience) -> _Grant:
        oauth = self._oauth
        fields = {
            "grant_type": "client_credentials",
            "scope": oauth.scope,
            "audience": oauth.audience,
        }
        # Every service must take this form of a client's secret (RFC 6749, 2.3.1).
        proof = _basic(*map(quote_plus, (oauth.client_id, oauth.client_secret.get_secret_value())))
        reply = self._peer.send(
            "POST",
            oauth.token_url,
            patience,
            data={name: value for name, value in fields.items() if value},
            headers={"Authorization": proof, "Accept": "application/json"},
        )
        if reply.status_code in (400, 401, 403):
            reason = _OAUTH_ERRORS.search(reply.text)
            why = reason[0] if reason else f"HTTP {reply.status_code}"
            raise self._peer.error(
                Code.PACS_REFUSED, f"refused the gateway ({why}). Check its oauth"
            )
        try:
            return _Grant.model_validate_json(reply.content if reply.is_success else b"")
        except ValidationError:
            what = f"gave no token (HTTP {reply.status_code}). Check its token_url"
            raise self._peer.error(Code.PACS_BAD_REPLY, what) from None


def _basic(name: str, secret: str) -> str:
    return f"Basic {base64.b64encode(f'{name}:{secret}'.encode()).decode()}"
