"""One study in a PACS, searched (QIDO-RS) and retrieved (WADO-RS) for one diagnosis."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import httpx
from multipart import parse_options_header
from pydantic_core import from_json

from mvcnet.errors import Code, MvcnetError
from mvcnet_server.pacs.dicomweb.connection import DICOM_JSON, Connection
from mvcnet_server.pacs.dicomweb.peer import CUT_SHORT, Patience

# One attribute a key, which is its tag in hexadecimal (PS3.18, F).
type DicomJson = dict[str, Any]

_MULTIPART = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_SINGLE_PART = "application/dicom; transfer-syntax=*"
_SERIES_UID, _INSTANCE_UID, _MODALITY = "0020000E", "00080018", "00080060"
_MARKS = ("SR", "SEG", "RTSTRUCT", None)
# How servers and the proxies before them say that they have no such search.
_NOT_OFFERED = (400, 403, 404, 405, 501)
# Some services end a page at this many results without the standard's warning.
_USUAL_PAGE, _MOST_RESULTS = 100, 20_000


class Study:
    """A study's instances and their headers, with each reply checked."""

    def __init__(self, connection: Connection, uid: str) -> None:
        self.connection, self.patience = connection, Patience(connection.timeout_seconds)
        self._path = f"/studies/{uid}"

    def series_metadata(self, series_uid: str) -> list[DicomJson]:
        """Fetch the header of each instance of a series."""
        reply = self._get(f"{_series(series_uid)}/metadata", DICOM_JSON)
        headers = self._listed(reply)
        if _has_more(reply):
            raise self._paged()
        if not headers:
            if series_uid not in self._search("/series", _SERIES_UID):
                raise self._not_found()
            raise self._empty("nothing in that series")
        return headers

    def instance(self, series_uid: str, instance_uid: str) -> bytes:
        """Fetch an instance's file as it is stored."""
        path = f"{_series(series_uid)}/instances/{quote(instance_uid, safe='')}"
        accepted = _SINGLE_PART if self.connection.is_single_part else _MULTIPART
        reply = self._get(path, accepted)
        if accepted == _MULTIPART and reply.status_code in (400, 406, 415):
            reply = self._get(path, _SINGLE_PART)
            self.connection.is_single_part |= reply.is_success
        self.check(reply)
        media_type, options = parse_options_header(reply.headers.get("Content-Type", ""))
        if media_type in ("application/dicom", "application/octet-stream"):
            return reply.content
        with self._refusing_nonsense():
            body, boundary = reply.content, f"--{options['boundary']}".encode()
            if boundary + b"--" not in body[-512:]:
                raise self.connection.error(Code.PACS_PARTIAL_REPLY, CUT_SHORT)
            start = body.index(b"\r\n\r\n", body.index(boundary)) + 4
            return body[start : body.rindex(b"\r\n" + boundary)]

    def mark(self, instance_uid: str) -> bytes:
        """Fetch a mark, whose series is not known."""
        return self.instance(self._series_of(instance_uid), instance_uid)

    def instance_uids(self, series_uid: str, **filters: str) -> list[str]:
        """List the instances of a series. One that is not there has none."""
        return list(self._search(f"{_series(series_uid)}/instances", _INSTANCE_UID, **filters))

    def check(self, reply: httpx.Response) -> None:
        """Refuse a reply that is no success, with the error that names its cause."""
        status, error = reply.status_code, self.connection.error
        if status in (401, 403):
            what = f"refused the gateway (HTTP {status}). Check its credentials"
            raise error(Code.PACS_REFUSED, what)
        if status in (404, 410):
            raise self._not_found()
        if status == 206:
            raise error(Code.PACS_PARTIAL_REPLY, "has only a part of what was asked (HTTP 206)")
        if 300 <= status < 400:
            raise error(
                Code.PACS_BAD_REPLY, f"redirects (HTTP {status}). Set its url to the target"
            )
        if status >= 400:
            raise error(Code.PACS_BAD_REPLY, f"answered HTTP {status}")

    def _series_of(self, instance_uid: str) -> str:
        """Search the whole study, or else each series that can hold a mark, as AWS asks."""
        reply = self._get("/instances", DICOM_JSON, SOPInstanceUID=instance_uid)
        found = [] if reply.status_code in _NOT_OFFERED else self._listed(reply)
        with self._refusing_nonsense():
            for entry in found:  # a server may pass over a filter that it does not know
                if first_value(entry, _INSTANCE_UID) == instance_uid:
                    series_uid = first_value(entry, _SERIES_UID)
                    if series_uid:
                        return str(series_uid)
            series = self._search("/series", _SERIES_UID)
            with_marks = [uid for uid in series if first_value(series[uid], _MODALITY) in _MARKS]
        if not series:
            raise self._not_found()
        for uid in reversed(with_marks):  # the newest tend to come last
            if instance_uid in self.instance_uids(uid, SOPInstanceUID=instance_uid):
                return uid
        raise self._empty("no such annotation in that study")

    def _search(self, path: str, key: str, **filters: str) -> dict[str, DicomJson]:
        """Gather all pages of a search, under the UID that each result has at `key`."""
        found: dict[str, DicomJson] = {}
        offset = 0
        while offset < _MOST_RESULTS:
            paging = {"offset": str(offset)} if offset else {}
            reply = self._get(path, DICOM_JSON, **filters, **paging)
            page = [] if reply.status_code == 404 else self._listed(reply)
            known = len(found)
            with self._refusing_nonsense():
                found |= {first_value(entry, key).strip(" \0"): entry for entry in page}
            if not _has_more(reply) and (len(page) < _USUAL_PAGE or len(found) == known):
                return found
            if len(found) == known:
                break
            offset += len(page)
        raise self._paged()

    def _get(self, path: str, accepted: str, **params: str) -> httpx.Response:
        headers = {"Accept": accepted}
        return self.connection.call("GET", self._path + path, self.patience, headers, params=params)

    def _listed(self, reply: httpx.Response) -> list[DicomJson]:
        self.check(reply)
        with self._refusing_nonsense():
            listed = from_json(reply.content or b"[]")
            if not isinstance(listed, list):
                raise TypeError("not a list")
        return listed

    def _not_found(self) -> MvcnetError:
        what = "has no such study, series or instance. Check the UIDs"
        return self.connection.error(Code.PACS_NOT_FOUND, what)

    def _empty(self, what: str) -> MvcnetError:
        return self.connection.error(Code.PACS_EMPTY_REPLY, f"lists {what}. Check the UIDs")

    def _paged(self) -> MvcnetError:
        what = "gave only a first page. Raise its limit on results"
        return self.connection.error(Code.PACS_PAGED_REPLY, what)

    @contextmanager
    def _refusing_nonsense(self) -> Iterator[None]:
        try:
            yield
        except AttributeError, LookupError, TypeError, ValueError:
            what = "sent a reply that is not DICOMweb. Check its url"
            raise self.connection.error(Code.PACS_BAD_REPLY, what) from None


def values_of(entry: DicomJson, key: str) -> list[Any]:
    """List an attribute's values. Some servers write its key in small letters."""
    return (entry.get(key) or entry.get(key.lower()) or {}).get("Value") or []


def first_value(entry: DicomJson, key: str) -> Any:
    """Give an attribute's first value, or None."""
    return next(iter(values_of(entry, key)), None)


def _series(uid: str) -> str:
    return f"/series/{quote(uid, safe='')}"


def _has_more(reply: httpx.Response) -> bool:
    return "additional results" in reply.headers.get("Warning", "").lower()
