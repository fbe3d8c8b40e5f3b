"""Who may call: keys, hosts and origins."""

import hmac
import re
from collections.abc import Sequence

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import Scope

from mvcnet.errors import Code, refusal
from mvcnet_server.api.middleware.observing import PROBES
from mvcnet_server.settings import Settings, is_loopback

# The pages hold no data, and must load in order to ask for a key.
_PAGES = re.compile(r"/|/docs|/openapi\.json|/(viewer|static-offline-docs)/.*")
# Whatever is not a GET, and not listed here, needs a read-write key.
_CHANGING_NOTHING = re.compile(r"/v1/(diagnose|scans(/[^/]+)?|pacs/[^/]+/diagnose)")


def check_access(scope: Scope, settings: Settings) -> None:
    """Refuse a request whose host, origin or key is not accepted."""
    path, headers = scope["path"], Headers(scope=scope)
    if path in PROBES:
        return
    host = headers.get("host", "")
    name = re.sub(r":\d*$", "", host).strip("[]").lower()
    # A page that rebinds its own name to this address has no key, but does send that name.
    if not (settings.has_keys or is_loopback(name) or name in settings.allowed_hosts):
        raise refusal(
            Code.FORBIDDEN_HOST,
            "Call the gateway as localhost, or add this name to MVCNET_ALLOWED_HOSTS.",
        )
    if _PAGES.fullmatch(path):
        return
    origin, site = headers.get("origin"), headers.get("sec-fetch-site")
    is_own = (
        site in ("same-origin", "none")
        if site
        else origin is None or origin.partition("://")[2] == host
    )
    if not is_own and origin not in settings.allowed_origins:
        raise refusal(
            Code.FORBIDDEN_ORIGIN,
            "Pages of other origins may call only if MVCNET_ALLOWED_ORIGINS lists them.",
        )
    scheme, _, key = headers.get("authorization", "").partition(" ")
    key = key.strip() if scheme.lower() == "bearer" else ""
    matches = _matches(key, [*settings.api_keys, *settings.read_only_api_keys])
    if settings.has_keys and not any(matches):
        raise refusal(Code.UNAUTHORIZED, "Send a valid API key as 'Authorization: Bearer KEY'.")
    scope["key_number"] = matches.index(True) if settings.has_keys else 0
    scope["may_write"] = not settings.has_keys or scope["key_number"] < len(settings.api_keys)
    if scope["method"] not in ("GET", "HEAD") and not _CHANGING_NOTHING.fullmatch(path):
        check_may_write(scope)


def check_may_write(scope: Scope) -> None:
    """Refuse a request that came with a read-only key."""
    if not scope["may_write"]:
        raise refusal(
            Code.READ_ONLY_KEY, "This key can only read and diagnose. Use a read-write key."
        )


def key_number(scope: Scope) -> int:
    """Tell which of the gateway's keys a request came with, without giving the key away."""
    return int(scope["key_number"])


def _matches(key: str, keys: Sequence[SecretStr]) -> list[bool]:
    given = key.encode("latin-1")
    return [hmac.compare_digest(given, known.get_secret_value().encode()) for known in keys]
