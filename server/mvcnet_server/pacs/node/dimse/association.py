"""An association that the node requests (PS3.8), worked by the thread that waits for it.

pynetdicom encodes the negotiation. Its own `Association` passes each message between two polling
threads and through several datasets, which takes longer than a PACS needs to send an image.
"""

import select
import socket
import ssl
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from pynetdicom import PYNETDICOM_IMPLEMENTATION_UID, build_role
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import A_ASSOCIATE
from pynetdicom.presentation import PresentationContext
from pynetdicom.transport import AddressInformation

from mvcnet.errors import Code, refusal
from mvcnet.scan.dicom.elements import text
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import connections, messages
from mvcnet_server.pacs.node.dimse.messages import Command, Fragment, Message

_APPLICATION_CONTEXT = "1.2.840.10008.3.1.1.1"
_PDU = struct.Struct(">BxI")  # its type, and the length of its body
_ACCEPT, _REJECT, _DATA, _RELEASE, _ABORT = 2, 3, 4, 5, 7
_LEAST_PDU_BYTES = 8
_PENDING = (0xFF00, 0xFF01)
_NOT_ASKED_FOR = 0x0124

# Given an instance's UID and file, it says whether that is one which was asked for.
type Take = Callable[[str, bytes], bool]


class Context(NamedTuple):
    """A presentation context that the PACS has accepted."""

    sop_class: str
    syntax: str


class Proposal:
    """What the node asks for in an association. It is encoded once, and may be used often."""

    def __init__(
        self,
        config: NodeConfig,
        contexts: Sequence[PresentationContext],
        received_classes: Sequence[str] = (),
    ) -> None:
        self.contexts = {2 * index + 1: context for index, context in enumerate(contexts)}
        for context_id, context in self.contexts.items():
            context.context_id = context_id
        request = A_ASSOCIATE()
        request.application_context_name = _APPLICATION_CONTEXT
        request.calling_ae_title, request.called_ae_title = config.ae_title, config.pacs.ae_title
        request.presentation_context_definition_list = list(contexts)
        request.maximum_length_received = connections.MAX_PDU_BYTES
        request.implementation_class_uid = PYNETDICOM_IMPLEMENTATION_UID
        request.user_information += [build_role(uid, scp_role=True) for uid in received_classes]
        self.encoded = A_ASSOCIATE_RQ(request).encode()

    def outcome(self, answer: bytes) -> tuple[dict[int, Context], int]:
        """Read an A-ASSOCIATE-AC: the accepted contexts, and the longest PDU that may be sent."""
        accepted, pdu = {}, A_ASSOCIATE_AC()
        try:
            pdu.decode(answer)
            for item in pdu.presentation_context:
                asked = self.contexts.get(item.context_id or 0)
                if asked and item.result == 0 and item.transfer_syntax in asked.transfer_syntax:
                    context = Context(str(asked.abstract_syntax), str(item.transfer_syntax))
                    accepted[item.context_id or 0] = context
            limit = pdu.user_information.maximum_length if pdu.user_information else None
        except Exception as error:  # pynetdicom's errors have no common base
            raise ValueError("the answer is corrupt") from error
        if not pdu.presentation_context:
            raise ValueError("the answer names no context")
        return accepted, max(limit or connections.MAX_PDU_BYTES, _LEAST_PDU_BYTES)


class Association:
    """An association with the PACS, which takes one request at a time."""

    def __init__(
        self, config: NodeConfig, tls: ssl.SSLContext | None, proposal: Proposal, seconds: float
    ) -> None:
        """Connect and negotiate, or refuse. The PACS may be silent for `seconds` at a time."""
        self._seconds, self._message_id = seconds, 0
        try:
            self._socket = _connected(config, tls, min(seconds, connections.CONNECT_SECONDS))
            with self._aborting_on_error():
                self._negotiate(proposal)
        except (OSError, ValueError) as error:
            raise refusal(Code.PACS_UNREACHABLE, _why_unreachable(error, bool(tls))) from error
        self._fragments = self._arriving()

    def _negotiate(self, proposal: Proposal) -> None:
        self._socket.sendall(proposal.encoded)
        kind, body = self._next_pdu()
        if kind == _REJECT:
            detail = (
                "The PACS refused the node. Check that pacs.ae_title is its title, and that the "
                "node's ae_title is in its list of modalities."
            )
            raise refusal(Code.PACS_REFUSED, detail)
        if kind != _ACCEPT:
            raise ValueError("no answer to the request")
        self.contexts, self._most_bytes = proposal.outcome(_pdu(kind, bytes(body)))
        if not self.contexts:
            raise refusal(Code.PACS_REFUSED, "The PACS takes none of the classes that are needed.")

    @property
    def is_open(self) -> bool:
        """Whether it can take a request. Between requests, a PACS speaks only to end it."""
        if self._socket.fileno() < 0:
            return False
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        return not waiting.poll(0)

    def context_id(self, sop_class: str) -> int | None:
        """Find the context of a class, if the PACS has accepted one."""
        return next((n for n, c in self.contexts.items() if c.sop_class == sop_class), None)

    def request(
        self,
        context_id: int,
        command: Command,
        data: bytes = b"",
        take: Take = lambda *_: False,
        seconds: float | None = None,
    ) -> list[Message]:
        """Send a request, and list its responses. `take` gets what a C-GET brings meanwhile."""
        self._message_id = self._message_id % 0xFFFF + 1
        sop_class = self.contexts[context_id].sop_class
        command = {
            **command,
            messages.SOP_CLASS_UID: sop_class,
            messages.MESSAGE_ID: self._message_id,
        }
        try:
            with self._aborting_on_error():
                self._socket.settimeout(seconds or self._seconds)
                self._send(context_id, command, data)
                return list(self._responses(int(command[messages.COMMAND_FIELD]), take))
        except TimeoutError as error:
            raise refusal(Code.PACS_UNREACHABLE, "The PACS did not answer in time.") from error
        except (OSError, ValueError) as error:
            detail = (
                "The PACS broke off. Orthanc does so if the node is not in its list of "
                "modalities, or may not query, retrieve or store there."
            )
            raise refusal(Code.PACS_UNREACHABLE, detail) from error

    def release(self) -> None:
        """End the association in order, as far as the PACS is still there."""
        with self._socket, suppress(OSError):
            self._socket.settimeout(min(self._seconds, connections.CONNECT_SECONDS))
            self._socket.sendall(_pdu(_RELEASE, bytes(4)))
            self._next_pdu()

    def _responses(self, request_field: int, take: Take) -> Iterator[Message]:
        while True:
            message = messages.next_message(self._fragments)
            field, status = message.number(messages.COMMAND_FIELD), message.number(messages.STATUS)
            if field == messages.C_STORE and message.context_id in self.contexts:
                self._answer_store(message, take)
                continue
            if field != request_field | messages.RESPONSE or status is None:
                raise ValueError("no response to the request")
            yield message
            if status not in _PENDING:
                return

    def _answer_store(self, request: Message, take: Take) -> None:
        context = self.contexts[request.context_id]
        uid = text(request.command.get(messages.SOP_INSTANCE_UID))
        try:
            is_taken = take(uid, connections.as_file(context.syntax, request.data))
            status = messages.SUCCESS if is_taken else _NOT_ASKED_FOR
        except OSError:  # of the node's disk, and not of the connection
            status = messages.OUT_OF_RESOURCES
        response: Command = {
            messages.COMMAND_FIELD: messages.C_STORE | messages.RESPONSE,
            messages.ANSWERED_ID: request.number(messages.MESSAGE_ID) or 0,
            messages.SOP_CLASS_UID: text(request.command.get(messages.SOP_CLASS_UID)),
            messages.SOP_INSTANCE_UID: uid,
            messages.STATUS: status,
        }
        self._send(request.context_id, response, b"")

    def _send(self, context_id: int, command: Command, data: bytes) -> None:
        for fragment in messages.encoded_fragments(context_id, command, data, self._most_bytes):
            self._socket.sendall(_pdu(_DATA, fragment))

    def _arriving(self) -> Iterator[Fragment]:
        """Yield fragments until the PACS aborts or releases the association."""
        while True:
            kind, body = self._next_pdu()
            if kind != _DATA:
                return
            yield from messages.fragments_in(body)

    def _next_pdu(self) -> tuple[int, bytearray]:
        kind, size = _PDU.unpack(self._read(_PDU.size))
        if not _ACCEPT <= kind <= _ABORT:
            raise ConnectionError("the peer does not speak DICOM")
        body = self._read(size)
        if kind in (_REJECT, _ABORT):  # nothing may be sent in answer to these
            self._socket.close()
        return kind, body

    def _read(self, size: int) -> bytearray:
        data = connections.receive(self._socket, size)
        if len(data) < size:
            raise ConnectionError("the peer has hung up")
        return data

    @contextmanager
    def _aborting_on_error(self) -> Iterator[None]:
        """After any error, nothing tells where in a message the two sides are."""
        try:
            yield
        except BaseException:
            with self._socket, suppress(OSError):
                self._socket.setblocking(False)
                self._socket.send(_pdu(_ABORT, bytes(4)))
            raise


def _why_unreachable(error: Exception, uses_tls: bool) -> str:
    if isinstance(error, TimeoutError):
        return "The PACS cannot be reached: it did not answer in time."
    if isinstance(error, ConnectionRefusedError | socket.gaierror):
        return "The PACS cannot be reached: nothing listens at pacs.host and pacs.port."
    tls = "each side trusts the other's certificate" if uses_tls else "it does not demand TLS"
    return f"The PACS cannot be reached. Check that pacs.port is its DICOM port, and that {tls}."


def _pdu(kind: int, body: bytes) -> bytes:
    return _PDU.pack(kind, len(body)) + body


def _connected(config: NodeConfig, tls: ssl.SSLContext | None, seconds: float) -> socket.socket:
    host, port = config.pacs.host, config.pacs.port
    address = AddressInformation(host, port).address  # IPv4, where the name has both kinds
    connection = socket.create_connection((address, port), seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return tls.wrap_socket(connection, server_hostname=host) if tls else connection
