"""What the node asks of its PACS: C-ECHO, C-FIND, C-GET or C-MOVE, and C-STORE."""

import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_dataset
from pydicom.uid import ImplicitVRLittleEndian
from pynetdicom import build_context

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.reports.dicom import Report
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.files import in_memory
from mvcnet.schema import ReportKind
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import connections, messages, syntaxes
from mvcnet_server.pacs.node.dimse.association import Association, Proposal
from mvcnet_server.pacs.node.dimse.messages import SUCCESS, Command, Message
from mvcnet_server.telemetry import log

VERIFICATION = "1.2.840.10008.1.1"
_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
_UNKNOWN_DESTINATION = 0xA801
_STORED = (SUCCESS, 0xB000, 0xB006, 0xB007, 0x0111)  # the last says that it has the instance
_UIDS_A_REQUEST = 200
_LOW_PRIORITY = 2
# A query only saves time, so a PACS that leaves one unanswered is spared them for a while.
_FIND_SECONDS, _WITHOUT_FIND_SECONDS = 10, 600


class SeriesKey(NamedTuple):
    """Which series of which study."""

    study_uid: str
    series_uid: str


@dataclass
class Delivery:
    """One retrieval in progress: where its instances go, and what the PACS has said."""

    series: SeriesKey
    keep: Callable[[str, bytes], None]  # given each instance's UID and file
    syntax: str | None = None  # the one to be used, where the usual ones have failed
    syntaxes_known: set[str] = field(default_factory=set)
    status: int = SUCCESS
    failures: int = 0

    def note_syntaxes(self, sop_class: str, syntax_uids: Iterable[str]) -> None:
        """Learn from a context that the PACS has proposed or accepted what it can send."""
        if sop_class in syntaxes.RETRIEVED:
            self.syntaxes_known.update(syntax_uids)


class Archive:
    """The PACS. One thread calls it, while the listener hands it what a C-MOVE brings."""

    def __init__(self, config: NodeConfig, timeout_seconds: float | None = None) -> None:
        self._config = config
        self._seconds = timeout_seconds or config.timeout_seconds
        self._tls = connections.tls_context(config.tls, ssl.PROTOCOL_TLS_CLIENT)
        self._open: dict[str | None, Association] = {}  # for queries, by its one syntax
        self._query_proposal = cache(self._propose_queries)
        self._finds_again_at = 0.0
        self.delivery: Delivery | None = None

    def echo(self) -> None:
        """Refuse unless the PACS answers a C-ECHO."""
        pacs = self._associate(Proposal(self._config, [build_context(VERIFICATION)]))
        (context_id,) = pacs.contexts
        pacs.request(context_id, {messages.COMMAND_FIELD: messages.C_ECHO})
        pacs.release()

    def find(
        self, series: SeriesKey, level: str, wanted: Sequence[int]
    ) -> list[dict[int, bytes]] | None:
        """List the raw values that the PACS has of each match; None if it will not say."""
        pacs = self._querying(None) if time.monotonic() >= self._finds_again_at else None
        context_id = pacs.context_id(_FIND) if pacs else None
        if pacs is None or context_id is None:
            return None
        query = _query(series, level)
        for tag in wanted:
            query.add_new(tag, dictionary_VR(tag), None)
        command, seconds = _command(messages.C_FIND), min(self._seconds, _FIND_SECONDS)
        try:
            *matches, final = pacs.request(context_id, command, _encoded(query), seconds=seconds)
        except MvcnetError:  # as when Orthanc accepts the service but does not allow it
            log("pacs does not answer queries")
            self._finds_again_at = time.monotonic() + _WITHOUT_FIND_SECONDS
            return None
        if final.number(messages.STATUS) == SUCCESS:
            with suppress(ValueError):
                found = [messages.raw_values(match.data) for match in matches if match.data]
                return [{tag: values[tag] for tag in wanted if tag in values} for values in found]
        return None

    def instance_uids(self, study_uid: str, series_uid: str) -> list[str]:
        """List the instances of a series, as far as the PACS will."""
        found = self.find(SeriesKey(study_uid, series_uid), "IMAGE", [tags.SOP_INSTANCE_UID])
        return [tags.text(match.get(tags.SOP_INSTANCE_UID)) for match in found or ()]

    def retrieve(self, delivery: Delivery, uids: Sequence[str] | None) -> None:
        """Ask for these instances, or for the whole series. `delivery` tells how that went."""
        queries = [_query(delivery.series, "SERIES")] if uids is None else []
        for start in range(0, len(uids or ()), _UIDS_A_REQUEST):
            queries.append(_query(delivery.series, "IMAGE"))
            queries[-1].SOPInstanceUID = list(uids or ())[start : start + _UIDS_A_REQUEST]
        self.delivery = delivery
        try:
            for query in queries:
                final = self._request(delivery, query)
                delivery.status = final.number(messages.STATUS) or delivery.status
                delivery.failures += final.number(messages.FAILED_COUNT) or 0
        finally:
            self.delivery = None
        if delivery.status == _UNKNOWN_DESTINATION:
            raise refusal(
                Code.PACS_REFUSED,
                "The PACS does not know the node as a destination for C-MOVE. Add it there.",
            )

    def _request(self, delivery: Delivery, query: Dataset) -> Message:
        is_get = self._config.pacs.retrieve == "get"
        pacs = self._querying(delivery.syntax if is_get else None)
        context_id = pacs.context_id(_GET if is_get else _MOVE)
        if context_id is None:
            raise refusal(
                Code.PACS_REFUSED,
                f"The PACS does not offer C-{self._config.pacs.retrieve.upper()}. Set "
                f'pacs.retrieve to "{"move" if is_get else "get"}".',
            )
        for context in pacs.contexts.values():
            delivery.note_syntaxes(context.sop_class, [context.syntax])
        move = {**_command(messages.C_MOVE), messages.MOVE_DESTINATION: self._config.ae_title}
        command = _command(messages.C_GET) if is_get else move
        return pacs.request(context_id, command, _encoded(query), self.take)[-1]

    def take(self, uid: str, data: bytes) -> bool:
        """Give an instance to the retrieval in progress, if it is of that series."""
        delivery = self.delivery
        if delivery is None or _series_uid(data) != delivery.series.series_uid:
            return False
        delivery.keep(uid, data)
        return True

    def hang_up(self) -> None:
        """Release the association that queries and retrievals have shared."""
        while self._open:
            self._open.popitem()[1].release()

    def store(self, reports: Sequence[Report]) -> set[ReportKind]:
        """Store reports, and return the kinds of any whose class the PACS does not take."""
        classes = {report.dataset.SOPClassUID for report in reports}
        contexts = [build_context(sop_class, list(syntaxes.PLAIN)) for sop_class in classes]
        pacs, refused = self._associate(Proposal(self._config, contexts)), set()
        try:
            # The SR goes last, so that whoever sees it finds what it refers to.
            for report in sorted(reports, key=lambda report: report.kind == "report"):
                context_id = pacs.context_id(report.dataset.SOPClassUID)
                if context_id is None:
                    refused.add(report.kind)
                else:
                    _store(pacs, context_id, report)
        finally:
            pacs.release()
        return refused

    def _querying(self, syntax: str | None) -> Association:
        if syntax not in self._open or not self._open[syntax].is_open:
            self.hang_up()
            self._open[syntax] = self._associate(self._query_proposal(syntax))
        return self._open[syntax]

    def _propose_queries(self, syntax: str | None) -> Proposal:
        is_get = self._config.pacs.retrieve == "get"
        services = (_FIND, _GET if is_get else _MOVE)
        contexts = [build_context(service, ImplicitVRLittleEndian) for service in services]
        contexts += syntaxes.retrieval_contexts(syntax) if is_get else []
        return Proposal(self._config, contexts, syntaxes.RETRIEVED if is_get else ())

    def _associate(self, proposal: Proposal) -> Association:
        return Association(self._config, self._tls, proposal, self._seconds)


def _store(pacs: Association, context_id: int, report: Report) -> None:
    command = {**_command(messages.C_STORE), messages.SOP_INSTANCE_UID: report.sop_instance_uid}
    data = _encoded(report.dataset, pacs.contexts[context_id].syntax)
    status = pacs.request(context_id, command, data)[-1].number(messages.STATUS)
    if status not in _STORED:
        detail = f"The PACS did not store the report (status 0x{status:04X})."
        raise refusal(Code.PACS_STORE_FAILED, detail)


def _series_uid(data: bytes) -> str | None:
    try:
        header = tags.read_elements(in_memory("instance", data), before=tags.SERIES_UID + 1)
    except MvcnetError:
        return None
    return header.text(tags.SERIES_UID) if header else None


def _query(series: SeriesKey, level: str) -> Dataset:
    query = Dataset()
    query.QueryRetrieveLevel = level
    query.StudyInstanceUID, query.SeriesInstanceUID = series
    return query


def _command(command_field: int) -> Command:
    return {messages.COMMAND_FIELD: command_field, messages.PRIORITY: _LOW_PRIORITY}


def _encoded(dataset: Dataset, syntax: str = ImplicitVRLittleEndian) -> bytes:
    buffer = DicomBytesIO()
    buffer.is_implicit_VR, buffer.is_little_endian = syntax == ImplicitVRLittleEndian, True
    write_dataset(buffer, dataset)
    return bytes(buffer.getvalue())
