"""The gateway under bad clients, limits, signals and strangers."""

import asyncio
import http.client
import json
import os
import resource
import signal
import socket
import ssl
import struct
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psutil
import pytest
import SimpleITK as sitk
from pydicom import uid

from mvcnet.errors import Code
from mvcnet_client import AsyncClient, Client
from mvcnet_server.demo.process import free_port, running_gateway
from mvcnet_server.settings import Settings
from mvcnet_server.uploads.isolation import IsolatedRunner
from tests.support import phantoms
from tests.support.checks import assert_problem, fields_of, post, refused
from tests.support.phantoms import LESION, series
from tests.support.rewriting import recoded, to_bytes, zipped
from tests.support.services import certificate, wait_until

FIELDS, FILES = fields_of(LESION), {"scan.zip": zipped(series())}
REQUEST = httpx.Request(
    "POST", "http://localhost", data=FIELDS, files={"files": ("scan.zip", FILES["scan.zip"])}
)
BODY = REQUEST.read()
WRITER, READER = "w" * 16, "r" * 16


def begin_upload(gateway, length=None, sent=1000, path="/v1/diagnose"):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(gateway.url).port), timeout=60)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {REQUEST.headers['content-type']}\r\n"
    connection.sendall(
        f"{head}Content-Length: {length or len(BODY)}\r\n\r\n".encode() + BODY[:sent]
    )
    return connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    settings = {
        "max_body_bytes": 2_000_000,
        "max_files": 30,
        "max_unpacked_bytes": 3_000_000,
        "max_frame_pixels": 10_000,
    }
    settings |= {
        "max_lesions": 3,
        "max_region_voxels": 100_000,
        "max_requests": 3,
        "idle_timeout_seconds": 2,
    }
    with running_gateway(tmp_path_factory.mktemp("strict"), **settings) as gateway:
        yield gateway


def test_each_limit_is_enforced(strict):
    with begin_upload(strict, length=2_000_001) as connection:
        assert status_of(connection) == 413
    chunks = iter([BODY[:1000], *[bytes(100_000)] * 21])
    headers = {"Content-Type": REQUEST.headers["content-type"]}
    assert_problem(
        httpx.post(f"{strict.url}/v1/diagnose", content=chunks, headers=headers),
        413,
        "body_too_large",
    )
    many = {f"{number}.txt": b"x" for number in range(31)}
    for files, code in (
        (many, "too_many_files"),
        ({"a.zip": zipped(many)}, "too_many_files"),
        (
            {"a.zip": zipped({"a.dcm": bytes(3_000_001)}, zipfile.ZIP_DEFLATED)},
            "unpacked_too_large",
        ),
        ({"a.zip": zipped(series(size=(101, 100)))}, "frame_too_large"),
        (
            {
                "a.mha": b"NDims = 3\nDimSize = 9000 9000 9\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
            },
            "frame_too_large",
        ),
    ):
        assert_problem(post(strict.url, FIELDS, files), 413, code)
    lesion = LESION.model_dump(exclude_none=True)
    assert_problem(
        post(strict.url, {"lesions": json.dumps([lesion] * 4)}, FILES), 422, "too_many_lesions"
    )
    assert_problem(
        post(strict.url, {"lesions": json.dumps([lesion] * 3)}, FILES), 413, "region_too_large"
    )
    assert_problem(
        httpx.patch(f"{strict.url}/v1/lesions/1", json={"label": "x" * 2_000_000}),
        413,
        "body_too_large",
    )
    assert post(strict.url, FIELDS, FILES).status_code == 200


def test_a_large_upload_to_a_wrong_path_is_told_of_the_path(gateway):
    reply = httpx.post(f"{gateway.url}/v1/diagnosis", files={"files": bytes(2_000_000)})
    assert reply.status_code == 404


def test_an_upload_that_offers_http_2_is_answered_and_keeps_its_connection(gateway):
    offer = {
        "Connection": "Upgrade, HTTP2-Settings",
        "Upgrade": "h2c",
        "HTTP2-Settings": "AAEAAEAA",
    }
    headers = offer | {"Content-Type": REQUEST.headers["content-type"]}
    with closing(http.client.HTTPConnection(gateway.url.removeprefix("http://"))) as connection:
        for _ in range(2):
            connection.request("POST", "/v1/diagnose", BODY, headers)
            reply = connection.getresponse()
            assert json.load(reply)["lesions"] and not reply.will_close


def test_overload_is_a_503_while_the_probes_answer_and_the_sdk_waits_it_out(strict):
    stalled = [begin_upload(strict) for _ in range(3)]
    busy = wait_until(lambda: (r := httpx.get(f"{strict.url}/v1/model")).is_error and r)
    assert_problem(busy, 503, "overloaded")
    assert busy.headers["Retry-After"] == "1"
    assert [httpx.get(strict.url + path).status_code for path in ("/healthz", "/readyz")] == [
        200,
        200,
    ]
    with Client(strict.url, retries=6) as client:
        assert client.diagnose(series(), LESION).lesions
    for connection in stalled:
        with connection:
            assert status_of(connection) == 408


def test_vanished_crawling_and_silent_clients_free_what_they_held(strict):
    for path in ("/v1/diagnose", "/v1/scans") * 4:
        begin_upload(strict, path=path).close()
    with (
        begin_upload(strict) as crawler,
        socket.create_connection(crawler.getpeername(), timeout=60) as silent,
    ):
        silent.sendall(b"GET /healthz HT")
        with pytest.raises(OSError):
            for byte in BODY[1000:1600]:
                crawler.sendall(bytes([byte]))
                time.sleep(0.1)
        assert silent.recv(1) == b""
    assert post(strict.url, FIELDS, FILES).status_code == 200
    assert not list(strict.log.parent.glob("data/scratch/*/scans/*"))
    wait_until(lambda: len(open_paths(strict)) == 1)  # only the scratch folder's own lock


def test_a_slow_but_steady_upload_outlasts_the_idle_timeout(strict):
    with begin_upload(strict) as connection:
        step = len(BODY) // 30
        for start in range(1000, len(BODY), step):
            connection.sendall(BODY[start : start + step])
            time.sleep(0.1)
        assert status_of(connection) == 200


def test_a_fault_amid_a_body_is_answered_before_its_end_and_spares_the_connection(strict):
    boundary = b"\r\n--" + REQUEST.headers["content-type"].partition("=")[2].encode()
    with begin_upload(strict, length=1500) as connection:
        time.sleep(0.2)  # so that the fault is not in the first chunk
        connection.sendall((boundary + b"??").ljust(400))
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        assert json.load(reply)["code"] == "malformed_body"
        connection.sendall(bytes(100) + b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert status_of(connection) == 200


def test_memory_stays_bounded_for_a_large_upload_and_for_bombs(tmp_path):
    deflated = to_bytes(recoded(series()[0], uid.DeflatedExplicitVRLittleEndian))
    with running_gateway(tmp_path) as gateway:
        assert post(gateway.url, FIELDS, FILES).status_code == 200
        process = psutil.Process(gateway.process.pid)
        process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + (200 << 20),) * 2)
        with (tmp_path / "video.bin").open("wb") as file:
            file.truncate(600 << 20)
        (tmp_path / "scan.zip").write_bytes(FILES["scan.zip"])
        with Client(gateway.url, retries=0) as client:
            assert client.diagnose(
                [tmp_path / "video.bin", tmp_path / "scan.zip"], LESION, upload=True
            ).lesions
        with (
            zipfile.ZipFile(
                tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1
            ) as archive,
            archive.open("a.dcm", "w") as member,
        ):
            member.write(
                deflated[:132] + b"\x08\x00\x01\x00OB\x00\x00" + struct.pack("<I", 400 << 20)
            )
            for _ in range(400):
                member.write(bytes(1 << 20))
        assert_problem(
            post(gateway.url, FIELDS, {"a.zip": (tmp_path / "bomb.zip").read_bytes()}),
            422,
            "damaged_file",
        )


@pytest.mark.parametrize(
    ("function", "job"), [(os.abort, ()), (bytearray, (3 << 30,)), (time.sleep, (600,))]
)
def test_a_decoder_that_crashes_balloons_or_stalls_fails_alone(function, job):
    with closing(IsolatedRunner(1 << 30, timeout_seconds=4)) as run, ThreadPoolExecutor() as pool:
        other = pool.submit(run, time.sleep, [(0.5,)])
        with refused("damaged_file"):
            run(function, [job])
        assert other.result() == [None]
        assert run(pow, [(2, 3), (3, 2)]) == [8, 9]


def test_a_frame_that_claims_to_be_enormous_and_a_killed_decoder(gateway, client):
    images = [recoded(image, uid.JPEG2000Lossless) for image in series()]
    assert client.diagnose(images, LESION, upload=True).lesions
    workers = psutil.Process(gateway.process.pid).children()
    assert workers
    for worker in workers:
        worker.kill()
    wait_until(lambda: all(worker.status() == psutil.STATUS_ZOMBIE for worker in workers))
    assert client.diagnose(images, LESION, upload=True).lesions
    images[12].PixelData = images[12].PixelData.replace(
        struct.pack(">II", 48, 48), struct.pack(">II", 60000, 60000)
    )
    with refused("damaged_file"):
        client.diagnose(images, LESION, upload=True)


def test_sigterm_finishes_the_requests_in_flight(tmp_path):
    with running_gateway(tmp_path, max_requests=1) as gateway, begin_upload(gateway) as connection:
        wait_until(lambda: httpx.get(f"{gateway.url}/v1/model").status_code == 503)  # it is in
        gateway.process.terminate()
        wait_until(lambda: "Shutting down" in gateway.log.read_text())
        connection.sendall(BODY[1000:])
        assert status_of(connection) == 200
        assert gateway.process.wait() == 0
    assert not list((tmp_path / "data/scratch").iterdir())


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_failed_start_is_a_failure_with_any_number_of_workers(tmp_path, workers):
    (tmp_path / "library.sqlite").write_text("This is no database.")
    flags = ["--workers", workers, "--port", str(free_port()), "--data-dir", tmp_path]
    command = [sys.executable, "-m", "mvcnet", "serve", *flags]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 3 and "startup failed" in ended.stderr


def test_a_certificate_that_cannot_be_loaded_stops_the_start(cli, tmp_path):
    cert, _ = certificate(tmp_path)
    flags = ["--workers", 2, "--tls-cert", cert, "--tls-key", cert]
    assert "cannot be loaded" in cli("serve", *flags, status=1)


def open_paths(gateway):
    folder = f"/proc/{gateway.process.pid}/fd"
    return [
        p for name in os.listdir(folder) if "scratch" in (p := os.path.realpath(f"{folder}/{name}"))
    ]


def test_uploads_leave_nothing_behind_after_a_kill_and_a_restart(tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "scan.mha")
    with running_gateway(tmp_path) as gateway, Client(gateway.url) as client:
        client.diagnose(client.hold_scan(tmp_path / "scan.mha"), LESION)
        workers = psutil.Process(gateway.process.pid).children()
        gateway.process.send_signal(signal.SIGKILL)
    assert list(tmp_path.glob("data/scratch/**/upload"))
    wait_until(
        lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers)
    )
    with running_gateway(tmp_path):
        assert [p.name for p in (tmp_path / "data").rglob("*") if p.is_file()] == ["library.sqlite"]


def test_it_listens_on_loopback_and_beyond_it_only_with_a_key(gateway, cli):
    listening = [
        c.laddr.ip
        for c in psutil.Process(gateway.process.pid).net_connections()
        if c.status == "LISTEN"
    ]
    assert listening == ["127.0.0.1"]
    assert "MVCNET_API_KEYS" in cli("serve", "--host", "0.0.0.0", status=1)
    os.environ["MVCNET_API_KEYS"] = "short"
    assert "at least 16" in cli("serve", status=1)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    settings = {
        "api_keys": WRITER,
        "read_only_api_keys": READER,
        "allowed_origins": "https://ohif.example",
    }
    with running_gateway(tmp_path_factory.mktemp("locked"), **settings) as gateway:
        yield gateway


def test_keys(locked):
    for path in ("/v1/model", "/v1/lesions", "/metrics", "/v1/anything"):
        assert_problem(httpx.get(locked.url + path), 401, "unauthorized")
    for path in ("/healthz", "/readyz", "/", "/docs", "/openapi.json"):
        assert httpx.get(locked.url + path).status_code == 200
    with Client(locked.url, api_key="x" * 16) as stranger, refused("unauthorized"):
        stranger.model()
    with Client(locked.url, api_key=WRITER) as writer, Client(locked.url, api_key=READER) as reader:
        (lesion,) = writer.add_lesions(series(), LESION)
        assert reader.diagnose(series(), LESION).lesions and reader.list_lesions() == [lesion]
        for change in (
            lambda: reader.add_lesions(series(), LESION),
            lambda: reader.relabel_lesion(lesion.id, label="x"),
            lambda: reader.erase_lesion(lesion.id),
            lambda: reader.diagnose_in_pacs(
                "x", study_uid="1", series_uid="1", lesions=LESION, store_report=True
            ),
        ):
            with refused("read_only_key"):
                change()


def test_pages_of_other_origins_can_neither_call_nor_rebind(gateway, locked):
    for headers in (
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert_problem(post(gateway.url, FIELDS, FILES, headers=headers), 403, "forbidden_origin")
    rebound = {"Host": "other.example:8080", "Origin": "http://other.example:8080"}
    assert_problem(post(gateway.url, FIELDS, FILES, headers=rebound), 403, "forbidden_host")
    assert post(gateway.url, FIELDS, FILES, headers={"Origin": gateway.url}).status_code == 200
    allowed = {"Origin": "https://ohif.example", "Sec-Fetch-Site": "cross-site"}
    asking = {
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization",
    }
    for reply in (
        httpx.options(f"{locked.url}/v1/diagnose", headers=allowed | asking),
        post(locked.url, FIELDS, FILES, headers=allowed | {"Authorization": f"Bearer {READER}"}),
    ):
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
            200,
            "https://ohif.example",
        )


def test_tls(tmp_path, monkeypatch):
    cert, key = certificate(tmp_path)

    async def through_async_client(url):
        async with AsyncClient(url, ca_file=str(cert)) as client:
            return await client.diagnose(series(), LESION, upload=True)

    with running_gateway(tmp_path, tls_cert=cert, tls_key=key) as gateway:
        assert asyncio.run(through_async_client(gateway.url)).lesions
        with (
            Client(gateway.url, retries=0) as client,
            refused("gateway_unreachable", "CERTIFICATE"),
        ):
            client.model()
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with Client(gateway.url, retries=0) as client:
            assert client.model().name == "mvcnet-lidc"


def test_tls_can_demand_a_client_certificate(tmp_path):
    cert, key = certificate(tmp_path)
    anonymous, known = (ssl.create_default_context(cafile=cert) for _ in range(2))
    known.load_cert_chain(cert, key)
    with running_gateway(tmp_path, tls_cert=cert, tls_key=key, tls_client_ca=cert) as gateway:
        assert httpx.get(f"{gateway.url}/v1/model", verify=known).is_success
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{gateway.url}/v1/model", verify=anonymous)


def test_logs_metrics_and_errors_hold_no_patient_data(tmp_path):
    images = series()
    for image in images:
        image.PatientName, image.PatientID, image.PatientSex = "Secret^Name", "secret-id", "SECRET"
    files = {f"Secret Name/{n}.dcm": to_bytes(image) for n, image in enumerate(images)}
    with running_gateway(tmp_path) as gateway:
        labelled = FIELDS | {
            "label": "secret",
            "patient_key": "secret",
            "metadata": '{"a": "secret"}',
        }
        added = post(gateway.url, labelled, files, "/v1/lesions")
        lesion_id = added.json()["lesions"][0]["id"]
        httpx.patch(f"{gateway.url}/v1/lesions/{lesion_id}", json={"label": "secret too"})
        httpx.delete(f"{gateway.url}/v1/lesions/{lesion_id}?secret")
        post(gateway.url, FIELDS | {"include": "report"}, files)
        httpx.get(f"{gateway.url}/secret")
        files["Secret Name/12.dcm"] = files["Secret Name/12.dcm"][:-99]
        errors = [
            post(gateway.url, FIELDS, sent).text for sent in (files, {"a.zip": zipped(files)})
        ]
        metrics = httpx.get(f"{gateway.url}/metrics").text
    for text in (gateway.log.read_text(), metrics, *errors):
        assert "secret" not in text.lower() and images[0].SeriesInstanceUID not in text
    assert all(
        f'mvcnet_stage_seconds_count{{stage="{stage}"}}' in metrics
        for stage in ("receive", "read", "model")
    )
    lines = [json.loads(line) for line in gateway.log.read_text().splitlines()]
    changes = [line for line in lines if line.get("lesion_id") == lesion_id]
    assert [line["event"] for line in changes] == [
        "lesion added",
        "lesion relabelled",
        "lesion erased",
    ]
    assert changes[0]["request_id"] == added.headers["x-request-id"]


def test_schemathesis_passes(tmp_path):
    with running_gateway(tmp_path, api_keys=WRITER) as gateway:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{gateway.url}/openapi.json"]
        # Random bytes fit the schema and are no CT, so they are rightly refused.
        command += [
            "--checks=all",
            "--exclude-checks=positive_data_acceptance",
            "--seed=1",
            "--max-examples=15",
        ]
        command += ["--exclude-path=/v1/sample.zip", f"--header=Authorization: Bearer {WRITER}"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-6000:]


def test_every_error_code_and_setting_is_documented(request):
    docs = request.config.rootpath / "docs"
    assert [code for code in Code if f"`{code}`" not in (docs / "errors.md").read_text()] == []
    settings = (docs / "settings.md").read_text()
    assert [
        name for name in Settings.model_fields if f"`MVCNET_{name.upper()}`" not in settings
    ] == []
