"""Stores reports in a PACS (STOW-RS), and tells which of them it did not keep."""

import uuid
from collections.abc import Sequence
from contextlib import suppress

import httpx

from mvcnet.errors import Code, MvcnetError
from mvcnet.reports.dicom import Report
from mvcnet.schema import NotStored
from mvcnet_server.pacs.dicomweb.connection import DICOM_JSON
from mvcnet_server.pacs.dicomweb.study import Study, first_value, values_of

_FAILED, _REFERENCED, _INSTANCE_UID, _REASON = "00081198", "00081199", "00081155", "00081197"
# Azure's reason and the standard's (PS3.7, C.5.8) for an instance that is there already. A report's
# UID stands for its bytes, so that instance is the report.
_DUPLICATE = (45070, 0x0111)


class ReportStore:
    """Where one diagnosis files its reports. It sends none that the PACS lists already."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._listed: dict[str, list[str]] = {}  # the instances of each series
        self._can_search = True

    def filed(self, series_uid: str) -> list[str]:
        """List a series' instances, or none if the PACS does not tell. It is asked only once."""
        if self._can_search and series_uid not in self._listed:
            try:
                self._listed[series_uid] = self._study.instance_uids(series_uid)
            except MvcnetError:  # it may still store
                self._can_search = False
        return self._listed.get(series_uid, [])

    def store(self, reports: Sequence[Report]) -> NotStored | None:
        """Store the reports. A failure is returned, since it must not cost the diagnosis."""
        listed = {uid for uids in self._listed.values() for uid in uids}
        new = {r.sop_instance_uid: r for r in reports if r.sop_instance_uid not in listed}
        if not new:
            return None
        try:
            reply = self._post(list(new.values()))
            if reply.status_code in (401, 403):
                self._study.check(reply)
            kept, reasons = _outcome(reply, set(new))
        except MvcnetError as error:
            return _not_stored(error, list(new))
        missing = [uid for uid in new if uid not in kept]
        if not missing:
            return None
        kinds = ", ".join(dict.fromkeys(new[uid].kind.replace("_", " ") for uid in missing))
        causes = ", ".join([f"HTTP {reply.status_code}", *(f"reason {r}" for r in sorted(reasons))])
        what = f"did not store {len(missing)} of {len(reports)} objects: {kinds} ({causes})"
        return _not_stored(self._study.connection.error(Code.PACS_STORE_FAILED, what), missing)

    def _post(self, reports: Sequence[Report]) -> httpx.Response:
        boundary = uuid.uuid4().hex
        opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        parts = [piece for report in reports for piece in (opening, report.file, b"\r\n")]
        headers = {
            "Accept": DICOM_JSON,
            "Content-Type": f'multipart/related; type="application/dicom"; boundary={boundary}',
        }
        body = b"".join([*parts, f"--{boundary}--".encode()])
        study = self._study
        return study.connection.call("POST", "/studies", study.patience, headers, content=body)


def _not_stored(error: MvcnetError, uids: list[str]) -> NotStored:
    return NotStored(code=error.code, detail=error.detail, sop_instance_uids=uids)


def _outcome(reply: httpx.Response, sent: set[str]) -> tuple[set[str], set[int]]:
    """The instances that a PACS now has, and its reasons for the others (PS3.18, 10.5.3)."""
    kept: set[str] = set()
    reasons: set[int] = set()
    is_all_well = reply.status_code == 200
    with suppress(AttributeError, TypeError, ValueError):  # then its status alone speaks
        answer = reply.json()
        failed = values_of(answer, _FAILED)
        is_all_well = reply.status_code in (200, 202) and not failed
        kept |= {first_value(entry, _INSTANCE_UID) for entry in values_of(answer, _REFERENCED)}
        for entry in failed:
            uid, reason = first_value(entry, _INSTANCE_UID), int(first_value(entry, _REASON) or 0)
            if reason in _DUPLICATE:
                kept.add(uid)
            else:
                kept.discard(uid)
                reasons.add(reason)
    return sent if is_all_well else kept, reasons - {0}
