"""The DICOM node against Orthanc, beside getscu and then crop-first.

The node's time runs from the moment Orthanc is told to send a mark until the node has logged that
the SR, the key image and the SEG are stored. The baseline is given the point, and writes no report.
Orthanc runs as Debian ships it, where Nagle's algorithm stalls getscu now and then. Run this with
TCP_NODELAY=1 in the environment for an Orthanc that does not, and a faster baseline.
"""

import io
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pydicom

from benchmarks import baselines
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet_client import Client
from mvcnet_server.demo.process import free_port, running_gateway
from tests.support import services
from tests.support.node_marks import as_new, tracking_identifiers
from tests.support.rewriting import to_bytes

_ROUNDS = 9


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    port = free_port()
    modalities = {"node": ["MVCNET", "127.0.0.1", port]}
    with (
        services.orthanc(folder, DicomModalities=modalities) as orthanc,
        running_gateway(folder) as gateway,
        Client(gateway.url) as client,
        services.node(folder, orthanc, gateway, port) as node,
    ):
        for path in scan.iterdir():
            orthanc.api.post("/instances", content=path.read_bytes())

        def get_and_crop() -> None:
            (target := folder / "fetched").mkdir()
            subprocess.run(getscu, cwd=target, check=True, env={"TCP_NODELAY": "1"})
            baselines.diagnose(baselines.read(target), [lesion.center_lps_mm])
            shutil.rmtree(target)

        getscu = _getscu(pydicom.dcmread(min(scan.iterdir())), orthanc.dicom_port)
        contenders = {"getscu, then crop-first": get_and_crop}
        for report in client.diagnose(scan, lesion, include=["report"]).reports:
            mark = pydicom.dcmread(io.BytesIO(report.to_bytes()))
            if mark.Modality in ("SR", "SEG"):
                name = f"the node, from {mark.Modality} to stored report"
                contenders[name] = _mark_to_report(mark, orthanc, node)
        compare("DIMSE", contenders, _ROUNDS)


def _getscu(image: pydicom.Dataset, port: int) -> list[str]:
    command = [services.program("/usr/bin/getscu"), "-S", "-aet", "MVCNET", "-aec", "ORTHANC"]
    command += ["-k", "QueryRetrieveLevel=SERIES"]
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
        command += ["-k", f"{keyword}={image[keyword].value}"]
    return [*command, "127.0.0.1", str(port)]


def _mark_to_report(mark: pydicom.Dataset, orthanc: Any, node: Any) -> Callable[[], None]:
    """A mark is answered once, so each round has a copy of its own waiting in Orthanc."""
    copies = [_named(mark, f"Nodule {mark.Modality} {n}") for n in range(_ROUNDS + 1)]
    stored = [orthanc.api.post("/instances", content=copy).json()["ID"] for copy in copies]

    def run_round() -> None:
        with node.log.open() as log:
            log.seek(0, io.SEEK_END)
            orthanc.api.post("/modalities/node/store", json=[stored.pop()]).raise_for_status()
            news, deadline = "", time.monotonic() + 60
            while '"report stored"' not in news:
                assert time.monotonic() < deadline, news
                time.sleep(0.002)
                news += log.read()

    return run_round


def _named(mark: pydicom.Dataset, name: str) -> bytes:
    """A reader's mark under a name of its own, so that its report is new to Orthanc."""
    copy = as_new(mark, Manufacturer="a reader")
    for described in copy.get("SegmentSequence", ()):
        described.SegmentLabel = name
    for content in tracking_identifiers(copy):
        content.TextValue = name
    return to_bytes(copy)
