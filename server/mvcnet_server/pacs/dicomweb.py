"""A PACS over DICOMweb. dicomweb-client passes over many bad replies, so each is checked here."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import quote

import requests
from dicomweb_client.api import DICOMwebClient
from multipart import parse_options_header
from pydicom import Dataset
from requests.adapters import HTTPAdapter, Retry

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.scan.files import ScanFile, in_memory
from mvcnet_server.settings import Pacs

PARALLEL_REQUESTS = 6
_AS_STORED = 'multipart/related; type="application/dicom"; transfer-syntax=*'
_SERIES_UID = "0020000E"
_CUT_SHORT = "sent a reply that is cut short. Try again"


class DicomWeb:
    """A connection to one PACS. Its errors name the PACS, and never its address or credentials."""

    def __init__(self, name: str, pacs: Pacs) -> None:
        self._name, self._timeout_seconds = name, pacs.timeout_seconds
        self._session = session = requests.Session()
        # The environment could add a proxy, other credentials, or a CA in place of ours.
        session.trust_env = False
        session.max_redirects = 0
        # Orthanc takes ten times as long to gzip an instance as to send it.
        session.headers["Accept-Encoding"] = "identity"
        session.verify = str(pacs.ca_file) if pacs.ca_file else True
        # A PACS may close a kept connection just as it is used again. All calls can be repeated.
        once_more = Retry(total=1, allowed_methods=None, respect_retry_after_header=False)
        session.mount(pacs.url, HTTPAdapter(max_retries=once_more))
        if pacs.bearer_token:
            session.headers["Authorization"] = f"Bearer {pacs.bearer_token.get_secret_value()}"
        elif pacs.username:
            password = pacs.password.get_secret_value() if pacs.password else ""
            session.auth = pacs.username.encode(), password.encode()  # type: ignore[assignment]
        # A body above the chunk size goes out as a generator, which some servers refuse.
        self._client = DICOMwebClient(
            pacs.url.rstrip("/"), session, chunk_size=1 << 30, timeout=pacs.timeout_seconds
        )
        self._client.set_http_retry_params(retry=False)
        session.hooks["response"] = [self._check]

    def series_metadata(self, study_uid: str, series_uid: str) -> list[dict[str, Any]]:
        """Fetch the header of each instance of a series, as DICOM JSON."""
        with self._translating():
            return self._some(
                self._client.retrieve_series_metadata(study_uid, series_uid), "series"
            )

    def instance(self, study_uid: str, series_uid: str, sop_instance_uid: str) -> ScanFile:
        """Fetch an instance's bytes as stored; dicomweb-client would only give a dataset."""
        uids = (quote(uid, safe="") for uid in (study_uid, series_uid, sop_instance_uid))
        url = self._client.base_url + "/studies/{}/series/{}/instances/{}".format(*uids)
        with (
            self._translating(),
            self._session.get(
                url, headers={"Accept": _AS_STORED}, timeout=self._timeout_seconds, stream=True
            ) as reply,
        ):
            # `reply.content` would read 10 KiB at a time.
            body, boundary = b"".join(reply.iter_content(1 << 20)), _boundary(reply)
            if boundary + b"--" not in body[-512:]:
                raise self._error(Code.PACS_PARTIAL_REPLY, _CUT_SHORT)
            start = body.index(b"\r\n\r\n", body.index(boundary)) + 4
            return in_memory(sop_instance_uid, body[start : body.rindex(b"\r\n" + boundary)])

    def instance_in_study(self, study_uid: str, sop_instance_uid: str) -> ScanFile:
        """Fetch an instance whose series is not known."""
        with self._translating():
            found = self._client.search_for_instances(
                study_uid, search_filters={"SOPInstanceUID": sop_instance_uid}
            )
            series_uid = self._some(found, "annotation in that study")[0][_SERIES_UID]["Value"][0]
        return self.instance(study_uid, series_uid, sop_instance_uid)

    def instance_uids(self, study_uid: str, series_uid: str) -> list[str]:
        """List a series' instances, or none if the PACS does not tell."""
        with suppress(MvcnetError), self._translating():
            found = self._client.search_for_instances(study_uid, series_uid)
            return [entry["00080018"]["Value"][0] for entry in found]
        return []

    def store(self, datasets: Sequence[Dataset]) -> None:
        """Store datasets in the PACS, and refuse if it keeps only some."""
        with self._translating():
            if self._client.store_instances(datasets).get("FailedSOPSequence"):
                raise self._error(Code.PACS_STORE_FAILED, "did not store the whole report")

    def close(self) -> None:
        """Close the connections."""
        self._session.close()

    def _some(self, found: list[Any], what: str) -> list[Any]:
        if not found:
            raise self._error(Code.PACS_EMPTY_REPLY, f"lists no such {what}. Check the UIDs")
        return found

    def _error(self, code: Code, what: str) -> MvcnetError:
        return refusal(code, f"The PACS {self._name!r} {what}.")

    def _check(self, response: requests.Response, **_: Any) -> None:
        status, is_store = response.status_code, response.request.method == "POST"
        if status in (401, 403):
            raise self._error(
                Code.PACS_REFUSED, f"refused the gateway (HTTP {status}). Check its credentials"
            )
        if (
            is_store
            and status != 200
            and not (status == 202 and b"00081198" not in response.content)
        ):
            raise self._error(
                Code.PACS_STORE_FAILED, f"did not store the whole report (HTTP {status})"
            )
        if status in (404, 410):
            raise self._error(
                Code.PACS_NOT_FOUND, "has no such study, series or instance. Check the UIDs"
            )
        if status == 206:
            raise self._error(
                Code.PACS_PARTIAL_REPLY, "has only a part of what was asked (HTTP 206)"
            )
        if status >= 300:
            raise self._error(Code.PACS_BAD_REPLY, f"answered HTTP {status}")
        if "additional results" in response.headers.get("Warning", "").lower():
            raise self._error(
                Code.PACS_PAGED_REPLY, "gave only a first page. Raise its limit on results"
            )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except requests.exceptions.SSLError:
            raise self._error(
                Code.PACS_UNREACHABLE, "has a certificate that is not trusted. Set its ca_file"
            ) from None
        except requests.exceptions.ChunkedEncodingError:
            raise self._error(Code.PACS_PARTIAL_REPLY, _CUT_SHORT) from None
        except (requests.ConnectionError, requests.Timeout) as error:
            # A time-out within a body arrives as a ConnectionError.
            if isinstance(error, requests.Timeout) or "timed out" in str(error):
                raise self._error(Code.PACS_TIMEOUT, "did not answer in time") from None
            raise self._error(Code.PACS_UNREACHABLE, "cannot be reached. Check its url") from None
        except (OSError, ValueError, LookupError, TypeError):
            raise self._error(
                Code.PACS_BAD_REPLY, "sent a reply that is not DICOMweb. Check its url"
            ) from None


def _boundary(response: requests.Response) -> bytes:
    return f"--{parse_options_header(response.headers['Content-Type'])[1]['boundary']}".encode()
