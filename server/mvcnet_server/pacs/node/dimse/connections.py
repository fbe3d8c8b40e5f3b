"""The node's DICOM connections: their timeouts, their TLS, and the delays taken out of them."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

from pydicom import FileMetaDataset
from pydicom.config import IGNORE, settings
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_file_meta_info
from pydicom.uid import UID
from pynetdicom import AE, Association, _config, evt

from mvcnet.errors import Code, refusal
from mvcnet_server.pacs.node.config import NodeConfig, Tls
from mvcnet_server.telemetry import log

MAX_PDU_BYTES = 1 << 20
CONNECT_SECONDS = 10
_MOST_ASSOCIATIONS = 50
_READ_BYTES = 1 << 18
_HURRIED_POLL_SECONDS = 5e-5


def application_entity(config: NodeConfig) -> AE:
    """Make the listener's application entity, with the node's title and timeouts."""
    # pynetdicom would put each message into words, for a log that nobody hears.
    _config.LOG_HANDLER_LEVEL = "none"
    settings.reading_validation_mode = IGNORE  # pydicom would only warn, and is not heard either
    seconds = config.timeout_seconds
    entity = AE(config.ae_title)
    entity.acse_timeout = min(seconds, CONNECT_SECONDS)
    entity.dimse_timeout = entity.network_timeout = seconds
    entity.maximum_pdu_size = MAX_PDU_BYTES
    entity.maximum_associations = _MOST_ASSOCIATIONS
    return entity


@contextmanager
def explaining_address(host: str, port: int, key: str) -> Iterator[None]:
    """Say which setting is at fault where the node cannot listen."""
    try:
        yield
    except (OSError, OverflowError) as error:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"The node cannot listen on {host}:{port} ({error}). Change {key} or its host.",
        ) from error


def prepare_socket(event: evt.Event) -> None:
    """Take the stalls out of a caller's new connection, and finish its TLS handshake."""
    transport: Any = event.assoc.dul.socket
    connection = transport.socket
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Without a timeout, a peer that falls silent within a PDU would hold its reader for ever.
    connection.settimeout(event.assoc.network_timeout)
    transport.recv = partial(receive, connection)  # its own reads 4 KiB at a time
    if isinstance(connection, ssl.SSLSocket):
        try:
            connection.do_handshake()
        except OSError as error:
            cause = getattr(error, "reason", None) or type(error).__name__
            log("handshake failed", address=event.assoc.requestor.address, cause=cause)
            transport.close()


def hurry(association: Association) -> None:
    """Have a caller's association look for work more often, while the node waits for its images.

    pynetdicom sleeps for 1 ms whenever it finds none, which happens several times an instance.
    """
    association.dul._run_loop_delay = _HURRIED_POLL_SECONDS


def as_file(syntax: str, data_set: bytes) -> bytes:
    """Give a C-STORE's instance as a file. pynetdicom's own way takes longer than the transfer."""
    return _file_start(syntax) + data_set


@lru_cache(maxsize=64)
def _file_start(syntax: str) -> bytes:
    meta = FileMetaDataset()
    meta.FileMetaInformationGroupLength, meta.TransferSyntaxUID = 0, UID(syntax)
    buffer = DicomBytesIO()
    write_file_meta_info(buffer, meta, enforce_standard=False)
    return bytes(128) + b"DICM" + buffer.getvalue()


def receive(connection: socket.socket, size: int) -> bytearray:
    """Read this many bytes, or fewer if the peer hangs up."""
    received = bytearray()
    while len(received) < size:
        if hasattr(socket, "TCP_QUICKACK"):
            # DCMTK writes a PDU in two pieces, and holds the second back until the first is
            # acknowledged, which would otherwise take 40 ms.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        piece = connection.recv(min(size - len(received), _READ_BYTES))
        if not piece:
            break
        received += piece
    return received


class _Context(ssl.SSLContext):
    def wrap_socket(self, sock: socket.socket, *args: Any, **options: Any) -> ssl.SSLSocket:
        # A handshake in pynetdicom's one accepting thread would let a silent caller stop all.
        options["do_handshake_on_connect"] = not options.get("server_side")
        return super().wrap_socket(sock, *args, **options)


def tls_context(tls: Tls | None, protocol: Any) -> ssl.SSLContext | None:
    """Make a server's or a client's context, which demands a certificate that the CA signed."""
    if tls is None:
        return None
    context = _Context(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
        context.load_verify_locations(tls.ca_file)
    except OSError as error:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"tls.cert, tls.key or tls.ca_file cannot be loaded: {error}. Give PEM files, and a "
            "key with no password.",
        ) from error
    return context
