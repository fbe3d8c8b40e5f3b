"""Ten minutes of good, bad and aborted requests from 16 clients. It fails on any wrong reply."""

import os
import random
import socket
import time
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import SimpleITK as sitk
from pydicom import uid

from benchmarks import baselines
from benchmarks.setting import scan_and_lesion, upload_form
from mvcnet.pipeline import cut_lesions
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion
from mvcnet_client.form import Form, region_files
from mvcnet_server.demo.process import running_gateway
from tests.support.rewriting import read_all, recoded, to_bytes, zipped

_CLIENTS = 16


def cases(folder: Path) -> dict[str, tuple[Form, int]]:
    """Each kind of request, and the status that it deserves."""
    scan, lesion = scan_and_lesion(folder)
    near = [
        i for i in read_all(scan) if abs(i.ImagePositionPatient[2] - lesion.center_lps_mm[2]) < 60
    ]
    packed = [to_bytes(recoded(image, uid.JPEG2000Lossless)) for image in near]
    damaged = [data[: len(data) // 2] for data in packed]
    sitk.WriteImage(baselines.read(scan), folder / "scan.nii.gz")
    other = Lesion(center_lps_mm=tuple(np.add(lesion.center_lps_mm, 30)), diameter_mm=8)
    return {
        "files": (upload_form(near, [lesion]), 200),
        "other lesion": (upload_form(near, [other]), 200),
        "zip": (upload_form(in_memory("a.zip", zipped(near, zipfile.ZIP_DEFLATED)), [lesion]), 200),
        "JPEG 2000": (upload_form([in_memory("a", data) for data in packed], [lesion]), 200),
        "volume": (upload_form(folder / "scan.nii.gz", [lesion]), 200),
        "region": (
            Form({}, regions=region_files(cut_lesions(scan, [lesion], lambda _: 96).regions)),
            200,
        ),
        "damaged": (upload_form([in_memory("a", data) for data in damaged], [lesion]), 422),
        "gap": (upload_form(near[:20] + near[27:], [lesion]), 422),
        "junk": (upload_form(in_memory("a.mha", os.urandom(1 << 20)), [lesion]), 422),
    }


def run(folder: Path) -> None:
    seconds = float(os.environ.get("SOAK_SECONDS", 600))
    requests = {
        name: (b"".join(form), form.headers, status)
        for name, (form, status) in cases(folder).items()
    }
    with (
        running_gateway(folder, max_requests=_CLIENTS - 2) as gateway,
        httpx.Client(base_url=gateway.url, timeout=120) as http,
    ):
        expected = {}
        for name, (body, headers, status) in requests.items():
            expected[name] = reply = http.post("/v1/diagnose", content=body, headers=headers)
            assert reply.status_code == status, reply.text

        def keep_asking(seed: int) -> Counter[str]:
            rng, outcomes = random.Random(seed), Counter()
            while time.monotonic() < deadline:
                body, headers, _ = requests[name := rng.choice(list(requests))]
                if rng.random() < 0.15:
                    head = "".join(f"{key}: {value}\r\n" for key, value in headers.items())
                    with socket.create_connection(("127.0.0.1", http.base_url.port)) as connection:
                        connection.sendall(
                            f"POST /v1/diagnose HTTP/1.1\r\nHost: localhost\r\n{head}\r\n".encode()
                        )
                        connection.sendall(memoryview(body)[: rng.randrange(len(body))])
                    outcomes["aborted"] += 1
                    continue
                reply = http.post("/v1/diagnose", content=body, headers=headers)
                is_right = reply.status_code == 503 or reply.content == expected[name].content
                outcomes[
                    str(reply.status_code) if is_right else f"WRONG: {name}, {reply.status_code}"
                ] += 1
                time.sleep(float(reply.headers.get("Retry-After", 0)))
            return outcomes

        process, memory = psutil.Process(gateway.process.pid), []
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(_CLIENTS) as pool:
            clients = pool.map(keep_asking, range(_CLIENTS))
            while time.monotonic() < deadline:
                time.sleep(seconds / 300)
                memory.append(process.memory_info().rss >> 20)
            outcomes = sum(clients, Counter())
        print(dict(outcomes), f"\nOpen files at the end: {process.num_fds()}")
        print(
            "The gateway's median memory in each tenth, MiB:",
            *(round(np.median(part)) for part in np.array_split(memory, 10)),
        )
        assert not any(outcome.startswith("WRONG") for outcome in outcomes)
        assert '"status": 500' not in gateway.log.read_text() and not list(
            folder.glob("data/scratch/*/tmp*")
        )
