"""What the sections share: the scan, the servers, and a client that adds no cost of its own."""

import http.client
import os
import select
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import httpx

from mvcnet.scan import ScanSource
from mvcnet.scan.opening import scan_files
from mvcnet.schema import Lesion
from mvcnet_client.form import Form
from mvcnet_server.demo import synthetic
from mvcnet_server.demo.process import free_port
from tests.support.checks import SOLID
from tests.support.phantoms import save
from tests.support.services import Server


@cache
def scan_and_lesions(folder: Path) -> tuple[Path, list[Lesion]]:
    """A series with a large lesion, which takes the model longest, and one of a usual size."""
    if data := os.environ.get("MVCNET_TEST_DATA"):
        usual = Lesion(center_lps_mm=(23.72, -47.65, -172.51), diameter_mm=13.3)
        return Path(data, "lidc-0003", "ct"), [SOLID, usual]
    print("MVCNET_TEST_DATA is not set, so the scan is the smaller, synthetic one.")
    return save(synthetic.chest_series(), folder / "synthetic"), list(synthetic.NODULES[:2])


def scan_and_lesion(folder: Path) -> tuple[Path, Lesion]:
    scan, lesions = scan_and_lesions(folder)
    return scan, lesions[0]


@contextmanager
def baseline_server(folder: Path) -> Iterator[str]:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "uvicorn", "benchmarks.lean_server:app", "--port", str(port)]
    with Server(command, lambda: httpx.get(f"{url}/docs").is_success, folder / "baselines.log"):
        yield url


def upload_form(source: ScanSource, lesions: Sequence[Lesion]) -> Form:
    listed = [lesion.model_dump(exclude_none=True) for lesion in lesions]
    return Form({"lesions": listed}, files=list(scan_files(source)))


def prebuilt(form: Form) -> Callable[[str], Callable[[], bytes]]:
    """Given a URL, the result gives a function that posts the form there."""
    body = b"".join(form)

    def poster(url: str) -> Callable[[], bytes]:
        parts = httpx.URL(url)
        connection = http.client.HTTPConnection(parts.host, parts.port)

        def post() -> bytes:
            # The server closes a connection that has idled while other contenders ran.
            if connection.sock and select.select([connection.sock], [], [], 0)[0]:
                connection.close()
            connection.request("POST", parts.path, body, form.headers)
            content = (response := connection.getresponse()).read()
            assert response.status == 200, content[:500]
            return content

        return post

    return poster
