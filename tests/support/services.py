"""The real Triton, PostgreSQL, Orthanc and DCMTK, started for a test or a benchmark."""

import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from mvcnet_server.demo.process import free_port


class Missing(Exception):
    """A program that is not installed here."""


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)


def program(name, *patterns):
    """Some programs come as wheels, and lie beside a Python that need not be on the PATH."""
    patterns = (*patterns, str(Path(sys.executable).parent / name))
    found = shutil.which(name) or next(
        (p for pattern in patterns for p in glob.glob(pattern)), None
    )
    if found is None:
        raise Missing(f"{name} is not installed")
    return found


def certificate(folder):
    """A self-signed certificate for loopback, and its key."""
    cert, key = folder / "cert.pem", folder / "key.pem"
    command = [
        program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
    ]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


class Server:
    """It can be stopped and started again on the same ports."""

    process = None

    def __init__(self, command, is_ready, log, **options):
        self._command, self._is_ready, self._log, self._options = command, is_ready, log, options

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

        def is_ready():
            assert self.process.poll() is None, self._log.read_text()[-3000:]
            return self._is_ready()

        wait_until(is_ready, 120)

    def stop(self):
        if self.process.poll() is None:
            for process in [
                *psutil.Process(self.process.pid).children(recursive=True),
                self.process,
            ]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()


def triton(repository, folder):
    if not (venv := os.environ.get("MVCNET_TEST_TRITON")):
        raise Missing("MVCNET_TEST_TRITON is not set; .ci/install-triton makes one")
    home = next(Path(venv).glob("lib/python*/site-packages/pytriton/tritonserver"))
    backends = folder / "backends"
    shutil.copytree(home / "backends", backends)
    shutil.copy(home / "python_backend_stubs/3.11/triton_python_backend_stub", backends / "python")
    (backends / "onnxruntime").mkdir()
    shutil.copy(
        Path(__file__).with_name("triton_backend.py"), backends / "onnxruntime" / "model.py"
    )
    http, grpc = free_port(), free_port()
    command = [
        home / "bin" / "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={backends}",
        "--disable-auto-complete-config",
        "--allow-metrics=false",
        *(f"--{kind}-address=127.0.0.1" for kind in ("http", "grpc")),
        f"--http-port={http}",
        f"--grpc-port={grpc}",
        # A killed server leaves its shared memory behind; small regions keep that harmless.
        "--backend-config=python,shm-default-byte-size=1048576",
    ]
    asking = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'), end='')"
    libraries = subprocess.check_output([f"{venv}/bin/python", "-c", asking], text=True)
    environment = os.environ | {
        "ORT_DISABLE_TELEMETRY": "1",
        "PATH": f"{venv}/bin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{libraries}:{home}/lib:{home.parents[1]}/nvidia_pytriton.libs",
    }
    url = f"http://127.0.0.1:{http}"
    server = Server(
        command,
        lambda: httpx.get(f"{url}/v2/health/ready").is_success,
        folder / "triton.log",
        env=environment,
    )
    server.address, server.url = f"127.0.0.1:{grpc}", url
    return server


@contextmanager
def postgres():
    binaries = Path(program("initdb", "/usr/lib/postgresql/*/bin/initdb")).resolve().parent
    port, user = free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        options = {"user": user, "cwd": folder}
        subprocess.run(
            [binaries / "initdb", "-A", "trust", "-U", "test", "-N", "data"],
            check=True,
            capture_output=True,
            **options,
        )
        command = [
            binaries / "postgres",
            "-D",
            "data",
            "-p",
            str(port),
            "-h",
            "127.0.0.1",
            "-k",
            folder,
        ]
        probe = [binaries / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(port)]
        with Server(
            command, lambda: subprocess.call(probe) == 0, Path(folder, "log"), **options
        ) as server:
            server.url, server.binaries = f"postgresql://test@127.0.0.1:{port}", binaries
            yield server


def _check_only_loopback(name):
    if any(stats.isup for device, stats in psutil.net_if_stats().items() if device != "lo"):
        raise Missing(
            f"{name} listens on every address, so it runs only under `unshare -n`; see .ci/run"
        )


def orthanc(folder, *flags, **settings):
    binary = program("Orthanc", "/usr/sbin/Orthanc")
    _check_only_loopback("Orthanc")
    http, dicom = free_port(), free_port()
    settings = {
        "HttpPort": http,
        "DicomPort": dicom,
        "DicomAet": "ORTHANC",
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "Plugins": glob.glob("/usr/share/orthanc/plugins/libOrthancDicomWeb.so"),
        "AuthenticationEnabled": True,
        "RegisteredUsers": {"reader": "orthanc-secret"},
        "SyncStorageArea": False,
    } | settings
    (folder / "orthanc.json").write_text(json.dumps(settings))
    api = httpx.Client(
        base_url=f"http://127.0.0.1:{http}", auth=("reader", "orthanc-secret"), timeout=120
    )
    command = [binary, *flags, folder / "orthanc.json"]
    server = Server(command, lambda: api.get("/system").is_success, folder / "orthanc.log")
    server.api, server.dicom_port, server.log = api, dicom, folder / "orthanc.log"
    server.ae_title = "ORTHANC"
    server.pacs = {
        "url": f"http://127.0.0.1:{http}/dicom-web",
        "username": "reader",
        "password": "orthanc-secret",
    }
    return server


def dcmqrscp(folder, files, node_port, *flags):
    """DCMTK's archive, which transcodes nothing and lists no positions, holding these files."""
    binary, port, store = program("/usr/bin/dcmqrscp"), free_port(), folder / "store"
    _check_only_loopback("dcmqrscp")
    store.mkdir()
    (config := folder / "dcmqrscp.cfg").write_text(
        f"NetworkTCPPort = {port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
        f"HostTable BEGIN\nnode = (MVCNET, 127.0.0.1, {node_port})\nHostTable END\n"
        f"AETable BEGIN\nDCMTK {store} RW (10, 1024mb) ANY\nAETable END\n"
    )
    subprocess.run([program("/usr/bin/dcmqridx"), store, *files], check=True, capture_output=True)
    command = [binary, "-c", config, *flags]
    server = Server(command, lambda: echo("MVCNET", port, "DCMTK") == 0, folder / "dcmqrscp.log")
    server.ae_title, server.dicom_port, server.store = "DCMTK", port, store
    return server


@contextmanager
def node(folder, archive, gateway, port, retrieve="get", tls=None, **settings):
    defaults = {"port": port, "gateway": gateway.url, "status_port": free_port()}
    settings = defaults | {"retry_seconds": 0.2} | settings
    peer = {
        "ae_title": archive.ae_title,
        "host": "127.0.0.1",
        "port": archive.dicom_port,
        "retrieve": retrieve,
    }
    tables = {"": settings, "[pacs]\n": peer} | ({"[tls]\n": tls} if tls else {})
    (config := folder / "node.toml").write_text(
        "".join(
            heading + "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())
            for heading, table in tables.items()
        )
    )
    command, log = [sys.executable, "-m", "mvcnet", "pacs", "node", config], folder / "node.log"

    def events(name):
        lines = log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def is_listening():
        sockets = psutil.Process(server.process.pid).net_connections("tcp")
        return any(found.laddr.port == port for found in sockets)

    server = Server(command, is_listening, log)
    server.config, server.events, server.log = config, events, log
    server.status_url = f"http://127.0.0.1:{settings['status_port']}"
    with server:
        yield server


def storescu(caller, port, *files_and_flags):
    """Send files to the node in one association, and return storescu's exit status."""
    command = [program("/usr/bin/storescu"), "-R", "-aet", caller, "-aec", "MVCNET"]
    command += ["127.0.0.1", str(port), *files_and_flags]
    return subprocess.run(command, capture_output=True).returncode


def echo(caller, port, called="MVCNET"):
    command = [
        program("/usr/bin/echoscu"),
        "-aet",
        caller,
        "-aec",
        called,
        "127.0.0.1",
        str(port),
    ]
    return subprocess.run(command, capture_output=True).returncode


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()
