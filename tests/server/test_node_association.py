"""The associations that the node requests, against pynetdicom's own server and faulty peers."""

import socket
import threading
from contextlib import contextmanager

import pytest
from pydicom import Dataset, uid
from pynetdicom import AE, evt

from mvcnet.reports.dicom import Report
from mvcnet_server.demo.synthetic import chest_series
from mvcnet_server.pacs.node.config import NodeConfig
from mvcnet_server.pacs.node.dimse import VERIFICATION, Archive, SeriesKey, messages
from tests.support.checks import refused
from tests.support.rewriting import to_bytes
from tests.support.services import wait_until

FIND = "1.2.840.10008.5.1.4.1.2.2.1"


def archive_at(port):
    pacs = {"ae_title": "PACS", "host": "127.0.0.1", "port": port}
    return Archive(NodeConfig(pacs=pacs, timeout_seconds=2))


@contextmanager
def serving(sop_class, *handlers, **settings):
    """A PACS that knows one class, and only implicit VR."""
    entity = AE("PACS")
    entity.add_supported_context(sop_class, uid.ImplicitVRLittleEndian)
    for name, value in settings.items():
        setattr(entity, name, value)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=list(handlers))
    try:
        yield archive_at(server.server_address[1]), server
    finally:
        entity.shutdown()


@pytest.fixture(scope="module")
def report():
    image = chest_series()[0]
    return Report("key_image", image.SOPInstanceUID, to_bytes(image))


@pytest.mark.parametrize("most_bytes", [0, 101, 16384])
def test_a_report_arrives_whole_in_the_syntax_and_the_pdus_that_the_pacs_takes(report, most_bytes):
    stored, sizes = [], []
    with serving(
        report.dataset.SOPClassUID,
        (evt.EVT_C_STORE, lambda event: stored.append(event.dataset) or 0),
        (evt.EVT_PDU_RECV, lambda event: sizes.append(event.pdu.pdu_length)),
        maximum_pdu_size=most_bytes,
    ) as (archive, _):
        assert archive.store([report]) == set()
    assert [(e.tag, e.value) for e in stored[0]] == [(e.tag, e.value) for e in report.dataset]
    assert max(sizes[1:]) <= (most_bytes or 1 << 20) and not any(size % 2 for size in sizes[1:])


def test_a_store_that_the_pacs_refuses_is_named_by_its_status(report):
    full = (evt.EVT_C_STORE, lambda _: 0xA700)
    with (
        serving(report.dataset.SOPClassUID, full) as (archive, _),
        refused("pacs_store_failed", "0xA700"),
    ):
        archive.store([report])


def test_a_pacs_that_aborts_during_a_store_has_not_stored(report):
    aborting = (evt.EVT_C_STORE, lambda event: event.assoc.abort() or 0)
    with (
        serving(report.dataset.SOPClassUID, aborting) as (archive, _),
        refused("pacs_unreachable", "broke off"),
    ):
        archive.store([report])


def test_an_association_that_the_pacs_ended_between_queries_is_opened_again():
    def find(_):
        for number in range(3):
            match = Dataset()
            match.SOPInstanceUID = f"1.2.{number}"
            yield 0xFF00, match

    with serving(FIND, (evt.EVT_C_FIND, find)) as (archive, server):
        for _ in range(2):
            assert archive.instance_uids("1.2", "1.3") == ["1.2.0", "1.2.1", "1.2.2"]
            (association,) = server.active_associations
            association.abort()
            wait_until(lambda: not server.active_associations)
        archive.hang_up()


def test_a_query_that_ends_in_a_failure_lists_nothing():
    def find(event):
        yield 0xFF00, event.identifier
        yield 0xA700, None

    with serving(FIND, (evt.EVT_C_FIND, find)) as (archive, _):
        assert archive.find(SeriesKey("1.2", "1.3"), "IMAGE", []) is None
        archive.hang_up()


@pytest.mark.parametrize(
    ("sop_class", "settings", "cause"),
    [
        (VERIFICATION, {"require_calling_aet": ["OTHER"]}, "list of modalities"),
        (VERIFICATION, {"require_called_aet": True, "ae_title": "OTHER"}, "pacs.ae_title"),
        (FIND, {}, "none of the classes"),
    ],
)
def test_a_pacs_that_turns_the_node_down_is_told_from_one_that_is_away(sop_class, settings, cause):
    with serving(sop_class, **settings) as (archive, _), refused("pacs_refused", cause):
        archive.echo()


@pytest.mark.parametrize(
    "answer", [b"", b"HTTP/1.1 400 Bad Request\r\n\r\n", b"\2\0\0\0\0\4abcd", b"\2\0\0\0\1\0ab"]
)
def test_a_peer_that_speaks_no_dicom_cannot_be_reached(answer):
    def serve():
        with server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        with refused("pacs_unreachable", "its DICOM port"):
            archive_at(server.getsockname()[1]).echo()


def test_messages_that_share_a_pdu_are_read_apart_and_one_that_is_cut_short_is_refused():
    sent = [({messages.STATUS: 0xFF00}, b"0123456789"), ({messages.STATUS: 0}, b"")]
    body = b"".join(part for each in sent for part in messages.encoded_fragments(3, *each, 12))
    fragments = messages.fragments_in(body)
    found = [messages.next_message(fragments) for _ in sent]
    assert [({messages.STATUS: m.number(messages.STATUS)}, m.data) for m in found] == sent
    for length in range(len(body)):
        fragments = messages.fragments_in(body[:length])
        with pytest.raises(ValueError, match=r"incomplete|does not fit"):
            [messages.next_message(fragments) for _ in sent]
