"""HTTP calls to a PACS or its token service: retries, waits, and errors that hold no secret."""

import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

import httpx

from mvcnet.errors import Code, MvcnetError, refusal

CUT_SHORT = "sent a reply that is cut short. Try again"
_BUSY = (429, 503)
_MOST_TRIES = 5
_FIRST_WAIT_SECONDS = 0.25


@dataclass
class Patience:
    """How long one diagnosis waits for a busy PACS, counted from the first time that it is."""

    seconds: float
    _deadline: float | None = None

    def allows(self, wait_seconds: float) -> bool:
        """Tell whether a wait that begins now would end in time."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self.seconds
        return now + wait_seconds <= self._deadline


class Peer:
    """A server that the settings name. Its errors give its title, and never its address."""

    def __init__(
        self,
        title: str,
        trust: ssl.SSLContext,
        timeout_seconds: float,
        observe: Callable[[int | Code], None] = lambda _: None,
    ) -> None:
        """`observe` learns each try's HTTP status, or else why there was none."""
        self._title, self._observe = title, observe
        self._client = httpx.Client(
            verify=trust,
            timeout=timeout_seconds,
            # Either could take the credentials to another host.
            trust_env=False,
            follow_redirects=False,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=32),
            # Orthanc takes ten times as long to gzip an instance as to send it.
            headers={"Accept-Encoding": "identity"},
        )

    def error(self, code: Code, what: str) -> MvcnetError:
        """Build the refusal that says what this server did."""
        return refusal(code, f"{self._title} {what}.")

    def send(self, method: str, url: str, patience: Patience, **request: Any) -> httpx.Response:
        """Make a call, and repeat it while the server is busy and there is patience left."""
        for tries in count(1):
            reply = self._in_transit(method, url, request)
            if reply.status_code not in _BUSY:
                break
            asked = _asked_seconds(reply.headers)
            wait_seconds = _FIRST_WAIT_SECONDS * 2 ** (tries - 1) if asked is None else asked
            if tries == _MOST_TRIES or not patience.allows(wait_seconds):
                when = f"in {asked:.0f} s" if asked else "later"
                what = f"is busy (HTTP {reply.status_code}). Try again {when}"
                raise self.error(Code.PACS_BUSY, what)
            time.sleep(wait_seconds)
        return reply

    def _in_transit(self, method: str, url: str, request: dict[str, Any]) -> httpx.Response:
        """A server may close a kept connection just as it is used again, so a call gets two tries.

        Every call can be repeated: even a store sends the same bytes under the same UIDs.
        """
        for _ in range(2):
            is_answered = False
            try:
                with self._client.stream(method, url, **request) as reply:
                    is_answered = True
                    reply.read()
            except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
                # Its message may quote a header, so it is not kept even as the cause.
                failure = self._translated(error, is_answered)
            else:
                self._observe(reply.status_code)
                return reply
        self._observe(failure.code)
        raise failure

    def _translated(self, error: Exception, is_answered: bool) -> MvcnetError:
        if isinstance(error, httpx.TimeoutException):
            return self.error(Code.PACS_TIMEOUT, "did not answer in time")
        if is_answered:
            return self.error(Code.PACS_PARTIAL_REPLY, CUT_SHORT)
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            what = "has a certificate that is not trusted. Set its ca_file"
            return self.error(Code.PACS_UNREACHABLE, what)
        return self.error(Code.PACS_UNREACHABLE, "cannot be reached. Check its url")


def _asked_seconds(headers: httpx.Headers) -> float | None:
    """Read Retry-After, which is seconds or a date by the server's clock (RFC 9110, 10.2.3)."""
    asked = headers.get("Retry-After", "").strip()
    if asked.isdecimal():
        return float(asked)
    until = _date(asked)
    now = _date(headers.get("Date", "")) or datetime.now(UTC)
    return None if until is None else max((until - now).total_seconds(), 0)


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except ValueError, OverflowError:
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)
