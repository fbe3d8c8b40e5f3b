"""The DICOMweb route, against a real Orthanc that holds lidc-0003."""

import json
import re
import ssl
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pydicom
import pytest

from mvcnet.schema import Diagnosis
from mvcnet_client import Client
from mvcnet_server.demo.process import free_port, running_gateway
from tests.support import services
from tests.support.checks import SOLID, refused
from tests.support.stored_study import (
    assert_stored,
    delete_reports,
    marks,
    orthanc_with_study,
    stored_plan,
    stored_reports,
)


@pytest.fixture(scope="module")
def running_orthanc(lidc, tmp_path_factory):
    with orthanc_with_study(tmp_path_factory.mktemp("orthanc"), lidc, "--verbose") as server:
        yield server


@pytest.fixture
def orthanc(running_orthanc):
    yield running_orthanc
    delete_reports(running_orthanc)


@pytest.fixture(scope="module")
def uids(lidc):
    image = pydicom.dcmread(lidc / "ct/1-001.dcm")
    return {"study_uid": image.StudyInstanceUID, "series_uid": image.SeriesInstanceUID}


class Faulty(BaseHTTPRequestHandler):
    """Stands between the gateway and Orthanc, and spoils replies as the first part of the path says."""

    def answer(self):
        _, fault, path = self.path.split("/", 2)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {
            name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers
        }
        self.server.authorizations.add(self.headers["Authorization"])
        if self.command == "POST":
            status, extra, content = 202, {}, b'{"00081198": {"vr": "SQ", "Value": [{}]}}'
            headers = {"content-type": "application/dicom+json"}
        else:
            real = self.server.orthanc.api.request(
                self.command, f"/dicom-web/{path}", content=body, headers=headers
            )
            headers, whole = real.headers, real.content
            time.sleep(2 if fault == "slow" else 0)
            status, extra, content = {
                "paged": (
                    200,
                    {"Warning": "299 x: There are 40 additional results that can be requested"},
                    whole,
                ),
                "empty": (204, {}, b"") if path.endswith("/metadata") else (200, {}, whole),
                "partial": (206, {}, whole),
                "cut": (200, {}, whole[:-5000] if "/instances/" in path else whole),
                "junk": (200, {}, b"<html>"),
                "broken": (500, {}, b""),
            }.get(fault, (200, {}, whole))
        self.send_response(status)
        for name, value in {
            "Content-Type": headers["content-type"],
            "Content-Length": len(content),
            **extra,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = answer

    def log_message(self, *_):
        pass


FAULTS = {
    "paged": "pacs_paged_reply", "empty": "pacs_empty_reply", "partial": "pacs_partial_reply",
    "cut": "pacs_partial_reply", "junk": "pacs_bad_reply", "broken": "pacs_bad_reply",
    "slow": "pacs_timeout",
}  # fmt: skip


@contextmanager
def proxying(orthanc, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Faulty) as proxy:
        proxy.orthanc, proxy.authorizations, proxy.handle_error = orthanc, set(), lambda *_: None
        if tls:
            proxy.socket = tls.wrap_socket(proxy.socket, server_side=True)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield proxy
        proxy.shutdown()


@pytest.fixture(scope="module")
def pacs_gateway(running_orthanc, tmp_path_factory):
    with proxying(running_orthanc) as proxy:
        pacs = {
            fault: {
                "url": f"http://127.0.0.1:{proxy.server_port}/{fault}",
                "bearer_token": "token-secret",
            }
            for fault in (*FAULTS, "full")
        }
        pacs["slow"]["timeout_seconds"] = 1
        pacs |= {
            "main": running_orthanc.pacs,
            "locked": running_orthanc.pacs | {"password": "wrong-secret"},
            "gone": {"url": f"http://127.0.0.1:{free_port()}"},
        }
        with running_gateway(
            tmp_path_factory.mktemp("pacs-gateway"), pacs=json.dumps(pacs)
        ) as gateway:
            yield gateway, proxy


def test_dicomweb_fetches_only_what_the_lesion_touches_and_stores_one_report(
    pacs_gateway, orthanc, lidc, uids
):
    def fetched():
        return len(
            re.findall(
                r"GET /dicom-web/studies/[\d.]+/series/[\d.]+/instances/[\d.]+\s",
                orthanc.log.read_text(),
            )
        )

    with Client(pacs_gateway[0].url) as client:
        before = fetched()
        assert client.diagnose_in_pacs("main", **uids, lesions=SOLID) == client.diagnose(
            lidc / "ct", SOLID, upload=True
        )
        assert fetched() - before == 25  # 58 mm of 2.5 mm slices, and one more on each side
        assert stored_reports(orthanc) == []
        first, second = (
            client.diagnose_in_pacs("main", **uids, lesions=SOLID, store_report=True)
            for _ in range(2)
        )
        assert first.reports == second.reports and not first.not_stored and not second.not_stored
        assert_stored(orthanc, client.diagnose(lidc / "ct", SOLID, upload=True, include=["report"]))


def test_marks_that_come_one_by_one_add_three_series_to_the_study(
    pacs_gateway, orthanc, lidc, uids
):
    before = len(orthanc.api.get("/series").json())
    with Client(pacs_gateway[0].url) as client:
        for path in sorted(lidc.glob("sr/*.dcm"))[:4]:
            mark_uid = pydicom.dcmread(path).SOPInstanceUID
            client.diagnose_in_pacs("main", **uids, annotation_uid=mark_uid, store_report=True)
    assert len(orthanc.api.get("/series").json()) == before + 3
    assert [report.Modality for report in stored_reports(orthanc)].count("SR") == 4


def test_the_command_takes_a_mark_that_is_stored_in_the_pacs(
    pacs_gateway, orthanc, lidc, uids, cli, client
):
    arguments = [
        "--study-uid",
        uids["study_uid"],
        "--series-uid",
        uids["series_uid"],
        "--store-report",
        "--json",
    ]
    mark_uid = pydicom.dcmread(marks(lidc)[0]).SOPInstanceUID
    printed = cli(
        "pacs",
        "diagnose",
        "main",
        *arguments,
        "--annotation-uid",
        mark_uid,
        "--server",
        pacs_gateway[0].url,
    )
    direct = client.diagnose(lidc / "ct", annotations=marks(lidc), upload=True, include=["report"])
    assert Diagnosis.model_validate_json(printed).lesions == direct.lesions
    assert_stored(orthanc, direct)


def test_each_failure_of_a_pacs_has_its_own_error_and_shows_no_credential(pacs_gateway, uids):
    gateway, proxy = pacs_gateway
    codes = FAULTS | {
        "locked": "pacs_refused",
        "gone": "pacs_unreachable",
        "nameless": "unknown_pacs",
    }
    body = uids | {"lesions": [SOLID.model_dump(exclude_none=True)], "store_report": True}
    for name, code in codes.items():
        reply = httpx.post(f"{gateway.url}/v1/pacs/{name}/diagnose", json=body, timeout=60)
        assert reply.json()["code"] == code, name
        assert "secret" not in reply.text
    assert "secret" not in gateway.log.read_text() and proxy.authorizations == {
        "Bearer token-secret"
    }
    with Client(gateway.url) as client:
        with refused("pacs_not_found"):
            client.diagnose_in_pacs("main", **uids | {"series_uid": "1.2.3"}, lesions=SOLID)
        with refused("pacs_not_found"):
            client.diagnose_in_pacs("main", **uids | {"study_uid": "1.2.3"}, lesions=SOLID)
        with refused("pacs_not_found"):
            client.diagnose_in_pacs("main", **uids | {"study_uid": "1.2.3"}, annotation_uid="1.2")
        unstored = client.diagnose_in_pacs("full", **uids, lesions=SOLID, store_report=True)
        assert unstored.lesions[0].label and unstored.not_stored.code == "pacs_store_failed"
        with refused("pacs_empty_reply"):
            client.diagnose_in_pacs("main", **uids, annotation_uid="1.2.3")
        with refused("invalid_request", "series_uid"):
            client.diagnose_in_pacs("main", **uids | {"series_uid": "../../x"}, lesions=SOLID)


def test_a_pacs_behind_tls_is_trusted_only_with_its_ca_file(orthanc, uids, tmp_path):
    cert, key = services.certificate(tmp_path)
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(cert, key)
    with proxying(orthanc, context) as proxy:
        url = f"https://127.0.0.1:{proxy.server_port}/unspoiled"
        pacs = json.dumps({"trusted": {"url": url, "ca_file": str(cert)}, "unknown": {"url": url}})
        with running_gateway(tmp_path, pacs=pacs) as gateway, Client(gateway.url) as client:
            assert client.diagnose_in_pacs("trusted", **uids, lesions=SOLID).lesions[0].label
            with refused("pacs_unreachable", "ca_file"):
                client.diagnose_in_pacs("unknown", **uids, lesions=SOLID)


def test_the_nodule_is_answered_for_among_other_structures(pacs_gateway, orthanc, lidc, uids):
    with stored_plan(orthanc, lidc) as plan, Client(pacs_gateway[0].url) as client:
        found = client.diagnose_in_pacs("main", **uids, annotation_uid=plan[0])
        picked = client.diagnose_in_pacs(
            "main", **uids, annotation_uid=plan[0], mark_names=["nodule ptv"]
        )
    assert [lesion.id for lesion in found.lesions + picked.lesions] == ["Nodule", "Nodule PTV"]
    assert [mark.name for mark in found.passed_over] == ["Nodule PTV", "Nodule 2"]
