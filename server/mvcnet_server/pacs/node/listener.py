"""What the node accepts: marks go into the queue, and the rest of their studies is held."""

import socket
import sqlite3
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from pynetdicom import Association, _config, evt

from mvcnet.marks.reading import MAX_ANNOTATION_BYTES
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import (
    OUT_OF_RESOURCES,
    SUCCESS,
    VERIFICATION,
    Archive,
    connections,
    identity_of,
    syntaxes,
)
from mvcnet_server.pacs.node.operating.metrics import CALLERS_REFUSED, INSTANCES
from mvcnet_server.pacs.node.queue import HeldImages, Jobs
from mvcnet_server.telemetry import log

_NOT_UNDERSTOOD = 0xC000
# Routers keep an association open. After such a pause, what they have sent counts as all.
_PAUSE_SECONDS = 5


@dataclass
class _Sending:
    """What one open association has brought."""

    last_seen: dict[str, float] = field(default_factory=dict)  # by study
    outcomes: Counter[str] = field(default_factory=Counter)


class Listener:
    """The node's C-STORE and C-ECHO service. `news` is set when a sender has finished."""

    def __init__(self, config: NodeConfig, jobs: Jobs, held: HeldImages, archive: Archive) -> None:
        self._config, self._jobs, self._held, self._archive = config, jobs, held, archive
        self._sendings: dict[Association, _Sending] = {}
        self._grown: set[str] = set()
        self._lock = threading.Lock()
        self.news = threading.Event()

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Accept associations from the known callers for the length of the block."""
        config = self._config
        _config.UNRESTRICTED_STORAGE_SERVICE = True  # a study may hold any class
        entity = connections.application_entity(config)
        entity.require_called_aet = True
        entity.add_supported_context(VERIFICATION)
        handlers: Any = [
            (evt.EVT_CONN_OPEN, connections.prepare_socket),
            (evt.EVT_REQUESTED, self._negotiate),
            (evt.EVT_REJECTED, _log_rejection),
            (evt.EVT_C_STORE, self._store),
            (evt.EVT_CONN_CLOSE, self._close),
        ]
        tls = connections.tls_context(config.tls, ssl.PROTOCOL_TLS_SERVER)
        with connections.explaining_address(config.host, config.port, "port"):
            address = config.host, config.port
            entity.start_server(address, block=False, ssl_context=tls, evt_handlers=handlers)
        try:
            yield
        finally:
            entity.shutdown()

    def arriving_studies(self) -> set[str]:
        """List the studies of which a sender may send more, or has sent what is not taken yet."""
        with self._lock:
            return self._being_sent() | self._grown

    def take_grown_studies(self) -> set[str]:
        """List, once, each study of which a sender has brought more and has finished."""
        with self._lock:
            finished = self._grown - self._being_sent()
            self._grown -= finished
        return finished

    def _being_sent(self) -> set[str]:
        since = time.monotonic() - _PAUSE_SECONDS
        seen = [item for s in self._sendings.values() for item in s.last_seen.items()]
        return {study_uid for study_uid, last_seen in seen if last_seen > since}

    def _negotiate(self, event: evt.Event) -> None:
        requestor: Any = event.assoc.requestor
        if not self._is_known(requestor.primitive.calling_ae_title.strip(), requestor.address):
            _log_rejection(event)
            event.assoc.acse.send_reject(1, 1, 3)  # for good: the calling title is not recognised
            event.assoc.kill()
            return
        delivery = self._archive.delivery
        if delivery:
            connections.hurry(event.assoc)
        for context in requestor.primitive.presentation_context_definition_list:
            if delivery:
                delivery.note_syntaxes(context.abstract_syntax, context.transfer_syntax)
            # pynetdicom accepts the first. Setting the list anew would check each UID again.
            first = delivery.syntax if delivery else None
            context.transfer_syntax[:] = syntaxes.by_preference(context.transfer_syntax, first)

    def _is_known(self, title: str, address: str) -> bool:
        for caller in (self._config.pacs, *self._config.callers):
            with suppress(OSError):
                if caller.ae_title == title and address in _addresses(caller.host):
                    return True
        return False

    def _store(self, event: evt.Event) -> int:
        request: Any = event.request
        data_set = event.encoded_dataset(include_meta=False)
        data = connections.as_file(event.context.transfer_syntax, data_set)
        is_taken = self._archive.take(str(request.AffectedSOPInstanceUID), data)
        # A C-MOVE need not name its originator. What may be somebody's own sending is kept too.
        originator = getattr(request, "MoveOriginatorApplicationEntityTitle", None)
        if is_taken and originator == self._config.ae_title:
            return SUCCESS
        with self._lock:
            sending = self._sendings.setdefault(event.assoc, _Sending())
        try:
            outcome, status = self._accept(request, data, sending, is_taken)
        except (OSError, sqlite3.Error) as error:
            log("instance not stored", error)
            outcome, status = "refused_disk_error", OUT_OF_RESOURCES
        sending.outcomes[outcome] += 1
        INSTANCES.labels(outcome).inc()
        return status

    def _accept(
        self, request: Any, data: bytes, sending: _Sending, is_asked_for: bool
    ) -> tuple[str, int]:
        identity, uid = identity_of(data), str(request.AffectedSOPInstanceUID)
        if identity is None:
            return "refused_unreadable", _NOT_UNDERSTOOD
        if identity.is_own:
            return "own_report", SUCCESS
        with self._lock:
            sending.last_seen[identity.series.study_uid] = time.monotonic()
            if not is_asked_for:
                self._grown.add(identity.series.study_uid)
        if request.AffectedSOPClassUID not in syntaxes.MARKS:
            is_kept = self._held.keep(identity.series, uid, data)
            return ("held", SUCCESS) if is_kept else ("refused_no_room", OUT_OF_RESOURCES)
        if len(data) > MAX_ANNOTATION_BYTES:
            return "refused_too_large", OUT_OF_RESOURCES
        job_id = self._jobs.accept(
            identity.series.study_uid, uid, data, self._config.settle_seconds
        )
        log("mark accepted", job=job_id)
        return "mark", SUCCESS

    def _close(self, event: evt.Event) -> None:
        with self._lock:
            sending = self._sendings.pop(event.assoc, None)
        if sending:
            log(
                "instances received", address=event.assoc.requestor.address, counts=sending.outcomes
            )
            self.news.set()


def _addresses(host: str) -> set[object]:
    return {found[4][0] for found in socket.getaddrinfo(host, None)}


def _log_rejection(event: evt.Event) -> None:
    request: Any = event.assoc.requestor.primitive
    CALLERS_REFUSED.inc()
    log(
        "caller refused",
        address=event.assoc.requestor.address,
        calling=request.calling_ae_title,
        called=request.called_ae_title,
    )
