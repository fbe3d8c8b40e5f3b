"""Both PACS routes, against a real Orthanc that holds lidc-0003."""

import io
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
from pydicom.uid import generate_uid

from mvcnet.schema import Diagnosis
from mvcnet_client import Client
from mvcnet_server.demo.process import free_port, running_gateway
from tests.support import mark_files, services
from tests.support.checks import SOLID, refused
from tests.support.rewriting import to_bytes
from tests.support.services import wait_until

NODE_PORT = free_port()


@pytest.fixture(scope="module")
def running_orthanc(lidc, tmp_path_factory):
    modalities = {"node": ["MVCNET", "127.0.0.1", NODE_PORT]}
    with services.orthanc(
        tmp_path_factory.mktemp("orthanc"), "--verbose", DicomModalities=modalities
    ) as server:
        server.ids = {}
        for path in (*(lidc / "ct").iterdir(), *lidc.glob("s[er]*/*.dcm")):
            server.ids[path.name[:7]] = server.api.post(
                "/instances", content=path.read_bytes()
            ).json()["ID"]
        yield server


@pytest.fixture
def orthanc(running_orthanc):
    yield running_orthanc
    for instance in own_instances(running_orthanc):
        running_orthanc.api.delete(f"/instances/{instance}")


def own_instances(orthanc):
    query = {"Level": "Instance", "Query": {"SeriesDescription": "mvcnet*"}}
    return orthanc.api.post("/tools/find", json=query).json()


def stored_reports(orthanc):
    datasets = [
        pydicom.dcmread(io.BytesIO(orthanc.api.get(f"/instances/{i}/file").content))
        for i in own_instances(orthanc)
    ]
    return sorted(datasets, key=lambda dataset: ["SR", "OT", "SEG"].index(dataset.Modality))


def assert_stored(orthanc, direct):
    """The PACS holds exactly what a direct upload gives, in the one study that it has."""
    report, picture, outlines = stored_reports(orthanc)
    expected, expected_picture, expected_outlines = (
        pydicom.dcmread(io.BytesIO(file.to_bytes())) for file in direct.reports
    )
    assert (report.SOPInstanceUID, picture.PixelData) == (
        expected.SOPInstanceUID,
        expected_picture.PixelData,
    )
    assert outlines.PixelData == expected_outlines.PixelData
    numbers = [
        [e.value for e in d.iterall() if e.keyword == "NumericValue"] for d in (report, expected)
    ]
    assert numbers[0] == numbers[1] and len(numbers[0]) == 6
    assert len(orthanc.api.get("/studies").json()) == 1


@pytest.fixture(scope="module")
def uids(lidc):
    image = pydicom.dcmread(lidc / "ct/1-001.dcm")
    return {"study_uid": image.StudyInstanceUID, "series_uid": image.SeriesInstanceUID}


def marks(lidc):
    return [
        next(lidc.glob(f"*/{number}*")) for number in ("3000615", "3000614")
    ]  # an SR, and its SEG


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
                "empty": (204, {}, b""),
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
    "slow": "pacs_timeout", "full": "pacs_store_failed",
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
            for fault in FAULTS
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
        assert fetched() - before == 35  # 82 mm of 2.5 mm slices, and one more on each side
        assert stored_reports(orthanc) == []
        for _ in range(2):
            client.diagnose_in_pacs("main", **uids, lesions=SOLID, store_report=True)
        assert_stored(orthanc, client.diagnose(lidc / "ct", SOLID, upload=True, include=["report"]))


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


def push(orthanc, *instances):
    return orthanc.api.post(
        "/modalities/node/store", json=[orthanc.ids.get(i, i) for i in instances]
    )


@pytest.mark.parametrize(
    ("retrieve", "sent"),
    [("get", ["3000614", "3000615"]), ("move", ["3000615"]), ("get", ["3000615"])],
)
def test_the_node_answers_an_sr_and_its_seg_with_one_report(
    orthanc, gateway, client, lidc, tmp_path, retrieve, sent
):
    with services.node(
        tmp_path, orthanc, gateway, NODE_PORT, retrieve, settle_seconds=5
    ) as running:
        assert push(orthanc, *sent).is_success
        wait_until(lambda: running.events("job done") == 1)
        assert_stored(
            orthanc,
            client.diagnose(lidc / "ct", annotations=marks(lidc), upload=True, include=["report"]),
        )
        # Neither the same marks again nor its own report make another.
        assert push(orthanc, "3000615", "3000614").is_success
        report = orthanc.api.post(
            "/tools/lookup", content=stored_reports(orthanc)[0].SOPInstanceUID
        ).json()[0]["ID"]
        assert push(orthanc, report).is_success
        assert running.events("mark accepted") == len(sent) + 2
        wait_until(lambda: running.events("job done") == 3 - len(sent))
        assert len(stored_reports(orthanc)) == 3
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
    assert (
        b"LIDC-IDRI"
        not in (tmp_path / "node-data/jobs.sqlite").read_bytes()
        + (tmp_path / "node.log").read_bytes()
    )


def test_the_node_ignores_other_marks_and_refuses_strangers_and_unasked_images(
    orthanc, gateway, tmp_path
):
    with services.node(tmp_path, orthanc, gateway, NODE_PORT, triggers=["liver"]) as running:
        assert services.echo("STRANGER", NODE_PORT) != 0
        assert push(orthanc, "1-001.d").is_error
        assert push(orthanc, "3000614").is_success
        wait_until(lambda: running.events("job done"))
    assert stored_reports(orthanc) == []


@pytest.fixture
def plan(orthanc, lidc):
    """A synthetic structure set in the PACS: a nodule, a margin around it, and an empty one."""
    image = pydicom.dcmread(lidc / "ct/1-001.dcm")
    offset = SOLID.center_lps_mm - mark_files.CENTER
    drawn = {"Nodule": mark_files.rod(offset, 14), "Nodule PTV": mark_files.rod(offset, 25)}
    structures = mark_files.rtstruct(drawn | {"Nodule 2": []})
    for element in structures.iterall():
        if element.keyword.endswith("FrameOfReferenceUID"):
            element.value = image.FrameOfReferenceUID
    study = mark_files.item(
        RTReferencedSeriesSequence=[mark_files.item(SeriesInstanceUID=image.SeriesInstanceUID)]
    )
    structures.ReferencedFrameOfReferenceSequence = [
        mark_files.item(
            FrameOfReferenceUID=image.FrameOfReferenceUID, RTReferencedStudySequence=[study]
        )
    ]
    structures.PatientID, structures.StudyInstanceUID = image.PatientID, image.StudyInstanceUID
    structures.SeriesInstanceUID = generate_uid()
    structures.file_meta = image.file_meta
    stored = orthanc.api.post("/instances", content=to_bytes(structures)).json()["ID"]
    yield structures.SOPInstanceUID, stored
    orthanc.api.delete(f"/instances/{stored}")


def test_both_routes_answer_for_the_nodule_among_other_structures(
    pacs_gateway, orthanc, gateway, uids, plan, tmp_path
):
    with Client(pacs_gateway[0].url) as client:
        found = client.diagnose_in_pacs("main", **uids, annotation_uid=plan[0])
        picked = client.diagnose_in_pacs(
            "main", **uids, annotation_uid=plan[0], mark_names=["nodule ptv"]
        )
    assert [lesion.id for lesion in found.lesions + picked.lesions] == ["Nodule", "Nodule PTV"]
    assert [mark.name for mark in found.passed_over] == ["Nodule PTV", "Nodule 2"]
    with services.node(tmp_path, orthanc, gateway, NODE_PORT) as running:
        assert push(orthanc, plan[1]).is_success
        wait_until(lambda: running.events("job done"))
        assert running.events("marks passed over") == 1
    assert [report.Modality for report in stored_reports(orthanc)] == ["SR", "OT", "SEG"]


def test_a_pacs_stopped_halfway_and_a_killed_node_lose_no_accepted_work(
    orthanc, gateway, client, cli, lidc, tmp_path
):
    with services.node(
        tmp_path, orthanc, gateway, NODE_PORT, attempts=2, timeout_seconds=5
    ) as running:
        assert push(orthanc, "3000614").is_success
        wait_until(lambda: list(tmp_path.rglob("*.dcm")))
        orthanc.stop()
        try:
            wait_until(lambda: running.events("job failed"))
            running.stop()
        finally:
            orthanc.start()
        assert re.search(
            r"failed +2 .*pacs_unreachable", cli("pacs", "node", running.config, "--list")
        )
        cli("pacs", "node", running.config, "--retry")
        running.start()
        wait_until(lambda: list(tmp_path.rglob("*.dcm")))
        running.stop()
        running.start()
        wait_until(lambda: running.events("job done"))
        assert_stored(
            orthanc,
            client.diagnose(
                lidc / "ct", annotations=marks(lidc)[1], upload=True, include=["report"]
            ),
        )
        assert len(cli("pacs", "node", running.config, "--list").splitlines()) == 1
        wait_until(lambda: not list(tmp_path.rglob("*.dcm")))
