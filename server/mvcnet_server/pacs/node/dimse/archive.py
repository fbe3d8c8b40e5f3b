"""What the node asks of its PACS: C-ECHO, C-FIND, C-GET or C-MOVE, and C-STORE."""

import ssl
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydicom import Dataset
from pydicom.datadict import dictionary_VR
from pydicom.uid import ImplicitVRLittleEndian
from pynetdicom import Association, build_context, build_role, evt
from pynetdicom.presentation import PresentationContext

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.reports.dicom import Report
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.files import in_memory
from mvcnet.schema import ReportKind
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import connections, matches, syntaxes
from mvcnet_server.telemetry import log

VERIFICATION = "1.2.840.10008.1.1"
_FIND, _MOVE, _GET = (f"1.2.840.10008.5.1.4.1.2.2.{number}" for number in (1, 2, 3))
SUCCESS, _UNKNOWN_DESTINATION, _NOT_ASKED_FOR = 0x0000, 0xA801, 0x0124
_STORED = (SUCCESS, 0xB000, 0xB006, 0xB007, 0x0111)  # the last says that it has the instance
_UIDS_A_REQUEST = 200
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

    def note_syntaxes(self, context: PresentationContext) -> None:
        """Learn from a context that the PACS has proposed or accepted what it can send."""
        if context.abstract_syntax in syntaxes.RETRIEVED:
            self.syntaxes_known.update(context.transfer_syntax)


class Archive:
    """The PACS. One thread calls it, while the listener hands it what a C-MOVE brings."""

    def __init__(self, config: NodeConfig, timeout_seconds: float | None = None) -> None:
        self._config = config
        self._entity = connections.application_entity(config, timeout_seconds)
        self._tls = connections.tls_context(config.tls, ssl.PROTOCOL_TLS_CLIENT)
        self._open: dict[str | None, Association] = {}  # for queries, by its one syntax
        self._finds_again_at = 0.0
        self.delivery: Delivery | None = None

    def echo(self) -> None:
        """Refuse unless the PACS answers a C-ECHO."""
        with self._associated([build_context(VERIFICATION)]) as pacs:
            _status_of(pacs.send_c_echo())

    def find(
        self, series: SeriesKey, level: str, wanted: Sequence[int]
    ) -> list[dict[int, bytes]] | None:
        """List the raw values that the PACS has of each match; None if it will not say."""
        pacs = self._querying(None) if time.monotonic() >= self._finds_again_at else None
        if pacs is None or not _accepts(pacs, _FIND):
            return None
        query = _query(series, level)
        for tag in wanted:
            query.add_new(tag, dictionary_VR(tag), None)
        pacs.dimse_timeout = min(self._config.timeout_seconds, _FIND_SECONDS)
        with _exchanging(pacs), matches.collecting(pacs) as found:
            *_, (final, _) = pacs.send_c_find(query, _FIND)
        pacs.dimse_timeout = self._entity.dimse_timeout
        if "Status" not in final:  # as when Orthanc accepts the service but does not allow it
            log("pacs does not answer queries")
            self._finds_again_at = time.monotonic() + _WITHOUT_FIND_SECONDS
            self._open.pop(None).abort()
        if final.get("Status") != SUCCESS:
            return None
        return [matches.raw_values(match, wanted) for match in found]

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
                delivery.status = _status_of(final) or delivery.status
                delivery.failures += final.get("NumberOfFailedSuboperations") or 0
        finally:
            self.delivery = None
        if delivery.status == _UNKNOWN_DESTINATION:
            raise refusal(
                Code.PACS_REFUSED,
                "The PACS does not know the node as a destination for C-MOVE. Add it there.",
            )

    def _request(self, delivery: Delivery, query: Dataset) -> Dataset:
        is_get = self._config.pacs.retrieve == "get"
        pacs = self._querying(delivery.syntax if is_get else None)
        if not _accepts(pacs, _GET if is_get else _MOVE):
            raise refusal(
                Code.PACS_REFUSED,
                f"The PACS does not offer C-{self._config.pacs.retrieve.upper()}. Set "
                f'pacs.retrieve to "{"move" if is_get else "get"}".',
            )
        with _exchanging(pacs):
            if is_get:
                for context in pacs.accepted_contexts:
                    delivery.note_syntaxes(context)
                *_, (final, _) = pacs.send_c_get(query, _GET)
            else:
                *_, (final, _) = pacs.send_c_move(query, self._config.ae_title, _MOVE)
        return final

    def take(self, event: evt.Event, data: bytes) -> bool:
        """Give an instance to the retrieval in progress, if it is of that series."""
        delivery = self.delivery
        if delivery is None or _series_uid(data) != delivery.series.series_uid:
            return False
        request: Any = event.request
        delivery.keep(str(request.AffectedSOPInstanceUID), data)
        return True

    def _take_own(self, event: evt.Event) -> int:
        return SUCCESS if self.take(event, connections.received_file(event)) else _NOT_ASKED_FOR

    def hang_up(self) -> None:
        """Release the association that queries and retrievals have shared."""
        while self._open:
            connections.release(self._open.popitem()[1])

    def store(self, reports: Sequence[Report]) -> set[ReportKind]:
        """Store reports, and return the kinds of any whose class the PACS does not take."""
        classes = {report.dataset.SOPClassUID for report in reports}
        with self._associated([build_context(c, list(syntaxes.PLAIN)) for c in classes]) as pacs:
            taken = [report for report in reports if _accepts(pacs, report.dataset.SOPClassUID)]
            # The SR goes last, so that whoever sees it finds what it refers to.
            for report in sorted(taken, key=lambda report: report.kind == "report"):
                status = _status_of(pacs.send_c_store(report.dataset))
                if status not in _STORED:
                    raise refusal(
                        Code.PACS_STORE_FAILED,
                        f"The PACS did not store the report (status 0x{status:04X}).",
                    )
        return {report.kind for report in reports} - {report.kind for report in taken}

    def _querying(self, syntax: str | None) -> Association:
        if syntax not in self._open or not self._open[syntax].is_established:
            self.hang_up()
            is_get = self._config.pacs.retrieve == "get"
            services = (_FIND, _GET if is_get else _MOVE)
            contexts = [build_context(service, ImplicitVRLittleEndian) for service in services]
            contexts += syntaxes.retrieval_contexts(syntax) if is_get else []
            roles = [build_role(storage, scp_role=True) for storage in syntaxes.RETRIEVED if is_get]
            self._open[syntax] = self._associate(contexts, roles)
        return self._open[syntax]

    @contextmanager
    def _associated(self, contexts: list[PresentationContext]) -> Iterator[Association]:
        association = self._associate(contexts, [])
        try:
            with _exchanging(association):
                yield association
        finally:
            connections.release(association)

    def _associate(self, contexts: list[PresentationContext], roles: list[Any]) -> Association:
        peer = self._config.pacs
        handlers: Any = [
            (evt.EVT_CONN_OPEN, connections.prepare_socket),
            (evt.EVT_CONN_OPEN, connections.reserve_replies),
            (evt.EVT_C_STORE, self._take_own),
        ]
        try:
            association = self._entity.associate(
                peer.host,
                peer.port,
                contexts,
                peer.ae_title,
                connections.MAX_PDU_BYTES,
                roles,
                tls_args=(self._tls, peer.host) if self._tls else None,
                evt_handlers=handlers,
            )
        except OSError as error:  # its name does not resolve
            raise self._unreachable() from error
        if association.is_rejected:
            raise refusal(
                Code.PACS_REFUSED,
                "The PACS refused the node. Add the node to its list of modalities.",
            )
        if association.rejected_contexts and not association.accepted_contexts:
            raise refusal(Code.PACS_REFUSED, "The PACS takes none of the classes that are needed.")
        if not association.is_established:
            raise self._unreachable()
        return association

    def _unreachable(self) -> MvcnetError:
        tls = ", or one side does not trust the other's certificate" if self._tls else ""
        return refusal(Code.PACS_UNREACHABLE, f"The PACS cannot be reached{tls}.")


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


def _accepts(pacs: Association, sop_class: str) -> bool:
    return any(context.abstract_syntax == sop_class for context in pacs.accepted_contexts)


def _status_of(reply: Dataset) -> int:
    if "Status" not in reply:
        raise _broke_off()
    return int(reply.Status)


@contextmanager
def _exchanging(association: Association) -> Iterator[None]:
    connections.hurry(association)
    try:
        yield
    except RuntimeError as error:  # the association has ended
        raise _broke_off() from error
    finally:
        connections.hurry(association, False)


def _broke_off() -> MvcnetError:
    return refusal(Code.PACS_UNREACHABLE, "The PACS broke off, or did not answer in time.")
