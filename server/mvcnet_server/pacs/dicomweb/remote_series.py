"""A series in a PACS as files: headers from its metadata, and pixels on demand."""

import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

from mvcnet.errors import Code, refusal
from mvcnet.scan import ScanFile
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.header import Header
from mvcnet_server.pacs.dicomweb.study import DicomJson, Study, first_value, values_of
from mvcnet_server.pacs.patients import PatientIds, known_ids
from mvcnet_server.telemetry import timed
from mvcnet_server.uploads.spool import Extent

_PARALLEL_REQUESTS = 6
_KEYS = {f"{tag:08X}": tag for tag in tags.WANTED if tag <= tags.RESCALE_TYPE}
_PATIENT_ID, _OTHER_IDS = "00100020", "00101002"


class RemoteSeries:
    """Files whose headers come from the metadata, and whose bytes are fetched once, on demand."""

    def __init__(self, study: Study, series_uid: str, spool: IO[bytes]) -> None:
        self._retrieve = partial(study.instance, series_uid)
        self._spool, self._lock = spool, threading.Lock()
        self._fetched: dict[str, ScanFile] = {}
        metadata = study.series_metadata(series_uid)
        try:
            headers = list(map(_header, metadata))
            uids = [h.values[tags.SOP_INSTANCE_UID][0].strip(" \0") for h in headers]
            self.patient = _patient(metadata[0])
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise refusal(
                Code.PACS_BAD_REPLY, "The PACS sent metadata that is not DICOM JSON."
            ) from error
        self.files = [
            ScanFile(uid, 0, partial(self._open, uid), header=header)
            for uid, header in zip(uids, headers, strict=True)
        ]

    def fetch_all(self, uids: set[str]) -> None:
        """Retrieve these instances side by side, ahead of their reading."""
        with timed("pacs"), ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(self._fetch, uids - self._fetched.keys()))

    def _open(self, uid: str) -> IO[bytes]:
        return self._fetch(uid).opener()

    def _fetch(self, uid: str) -> ScanFile:
        if uid not in self._fetched:
            data = self._retrieve(uid)
            with self._lock:
                extent = Extent(uid, self._spool.tell(), len(data))
                self._fetched[uid] = extent.in_spool(self._spool)
                self._spool.write(data)
                self._spool.flush()
        return self._fetched[uid]


def _patient(metadata: DicomJson) -> PatientIds:
    others = values_of(metadata, _OTHER_IDS)
    return known_ids(first_value(entry, _PATIENT_ID) for entry in (metadata, *others))


def _header(metadata: DicomJson) -> Header:
    """Pick the wanted elements out of an instance's DICOM JSON (PS3.18 F)."""
    values = {}
    for key, tag in _KEYS.items():
        found = values_of(metadata, key)
        if found:
            values[tag] = tuple(v for v in found if isinstance(v, str | int | float))
    return Header(values)
