"""The node's side of DIMSE: what it accepts, retrieves and sends."""

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from pydicom import Dataset, uid
from pynetdicom import AE, Association, build_context, build_role, evt, sop_class

from mvcnet.errors import Code, refusal
from mvcnet.marks.reading import MAX_ANNOTATION_BYTES
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.codecs import COMPRESSED_SYNTAXES
from mvcnet.scan.files import in_memory
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.telemetry import log

SEGMENTATIONS = (uid.SegmentationStorage, uid.UID("1.2.840.10008.5.1.4.1.1.66.7"))
_IMAGES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)
_MARKS = (
    *SEGMENTATIONS, uid.RTStructureSetStorage, uid.EnhancedSRStorage, uid.ComprehensiveSRStorage,
    uid.Comprehensive3DSRStorage,
)  # fmt: skip
_PLAIN = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
_SYNTAXES = (*_PLAIN, uid.DeflatedExplicitVRLittleEndian, *COMPRESSED_SYNTAXES)
_GET = sop_class.uid_to_sop_class("1.2.840.10008.5.1.4.1.2.2.3")
_MOVE = sop_class.uid_to_sop_class("1.2.840.10008.5.1.4.1.2.2.2")
_SUCCESS, _OUT_OF_RESOURCES, _NOT_AUTHORIZED = 0x0000, 0xA700, 0x0124
_WARNINGS = (0xB000, 0xB006, 0xB007)


class Dimse:
    """The node's application entity. It hands each mark that arrives to `accept_mark`."""

    def __init__(self, config: NodeConfig, accept_mark: Callable[[Dataset, bytes], None]) -> None:
        self._config, self._accept_mark = config, accept_mark
        self._wanted: tuple[str, Path] | None = None  # the series being retrieved, and where to
        self._names = count()
        self._ae = ae = AE(config.ae_title)
        ae.connection_timeout = ae.acse_timeout = min(config.timeout_seconds, 10)
        ae.dimse_timeout = ae.network_timeout = config.timeout_seconds
        ae.maximum_pdu_size = 1 << 20

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Accept associations from the known callers for the length of the block."""
        config, ae = self._config, self._ae
        ae.require_called_aet = True
        ae.add_supported_context(sop_class.uid_to_sop_class("1.2.840.10008.1.1"))
        for storage in (*_IMAGES, *_MARKS):
            ae.add_supported_context(storage, list(_SYNTAXES))
        handlers: Any = [(evt.EVT_REQUESTED, self._check_caller), (evt.EVT_C_STORE, self._store)]
        ae.start_server((config.host, config.port), block=False, evt_handlers=handlers)
        try:
            yield
        finally:
            ae.shutdown()

    def _check_caller(self, event: evt.Event) -> None:
        requestor: Any = event.assoc.requestor
        for caller in (self._config.pacs, *self._config.callers):
            with suppress(OSError):
                addresses = {found[4][0] for found in socket.getaddrinfo(caller.host, None)}
                if (
                    caller.ae_title == requestor.primitive.calling_ae_title.strip()
                    and requestor.address in addresses
                ):
                    return
        log("caller refused", address=requestor.address)
        event.assoc.acse.send_reject(1, 1, 3)  # permanently: the calling title is not recognised
        event.assoc.kill()

    def _store(self, event: evt.Event) -> int:
        data, wanted = event.encoded_dataset(), self._wanted
        is_mark = event.request.AffectedSOPClassUID in _MARKS
        is_wanted = wanted is not None and _series_uid(data) == wanted[0]
        if wanted and is_wanted:
            (wanted[1] / f"{next(self._names)}.dcm").write_bytes(data)
        # The node's own retrievals trigger nothing.
        was_asked_for = (
            event.assoc.is_requestor
            or getattr(event.request, "MoveOriginatorApplicationEntityTitle", None)
            == self._config.ae_title
        )
        if is_mark and not was_asked_for:
            if len(data) > MAX_ANNOTATION_BYTES:
                return _OUT_OF_RESOURCES
            self._accept_mark(event.dataset, data)
        # Saying that an image was stored, and dropping it, could lose it.
        return _SUCCESS if is_mark or is_wanted else _NOT_AUTHORIZED

    def retrieve(self, study_uid: str, series_uid: str, folder: Path) -> None:
        """Fetch a whole series into a new folder, by C-GET or C-MOVE."""
        query = Dataset()
        query.QueryRetrieveLevel = "SERIES"
        query.StudyInstanceUID, query.SeriesInstanceUID = study_uid, series_uid
        stored = (*_IMAGES, *SEGMENTATIONS) if self._config.pacs.retrieve == "get" else ()
        # A context for each syntax lets the PACS send an image as it has stored it.
        contexts = [build_context(storage, syntax) for storage in stored for syntax in _SYNTAXES]
        roles = [build_role(storage, scp_role=True) for storage in stored]
        folder.mkdir(parents=True)
        self._wanted = series_uid, folder
        try:
            with self._associated(
                [build_context(_GET if stored else _MOVE), *contexts], roles
            ) as pacs:
                replies = (
                    pacs.send_c_get(query, _GET)
                    if stored
                    else pacs.send_c_move(query, self._config.ae_title, _MOVE)
                )
                *_, (final, _) = replies
        finally:
            self._wanted = None
        if final.get("Status") != _SUCCESS:
            raise refusal(
                Code.PACS_PARTIAL_REPLY,
                f"The PACS did not send the whole series ({_status(final)}).",
            )
        if not any(folder.iterdir()):
            raise refusal(
                Code.PACS_EMPTY_REPLY, "The PACS does not have the series that the mark refers to."
            )

    def send(self, datasets: Sequence[Dataset]) -> None:
        """Store datasets in the PACS."""
        classes = {dataset.SOPClassUID for dataset in datasets}
        with self._associated(
            [build_context(storage, list(_PLAIN)) for storage in classes], []
        ) as pacs:
            for dataset in datasets:
                reply = pacs.send_c_store(dataset)
                if reply.get("Status") not in (_SUCCESS, *_WARNINGS):
                    raise refusal(
                        Code.PACS_STORE_FAILED,
                        f"The PACS did not store the report ({_status(reply)}).",
                    )

    @contextmanager
    def _associated(self, contexts: list[Any], roles: list[Any]) -> Iterator[Association]:
        peer = self._config.pacs
        handlers: Any = [(evt.EVT_C_STORE, self._store)]
        association = self._ae.associate(
            peer.host, peer.port, contexts, peer.ae_title, 1 << 20, roles, evt_handlers=handlers
        )
        if association.is_rejected:
            raise refusal(
                Code.PACS_REFUSED,
                "The PACS refused the node. Add the node to its list of modalities.",
            )
        if not association.is_established:
            raise refusal(Code.PACS_UNREACHABLE, "The PACS cannot be reached.")
        try:
            yield association
        except (RuntimeError, ValueError) as error:  # it went away, or accepted no suitable context
            raise refusal(
                Code.PACS_REFUSED, "The PACS broke off, or does not offer this service."
            ) from error
        finally:
            association.release()


def _series_uid(data: bytes) -> str:
    header = tags.read_elements(in_memory("instance", data), before=tags.SERIES_UID + 1)
    return tags.text(header.values.get(tags.SERIES_UID)) if header else ""


def _status(reply: Dataset) -> str:
    return f"status 0x{reply.Status:04X}" if "Status" in reply else "no answer"
