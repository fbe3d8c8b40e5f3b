"""The DICOM node against Orthanc, beside getscu and then crop-first."""

import io
import shutil
import subprocess
from itertools import count
from pathlib import Path

import pydicom

from benchmarks import baselines
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet_client import Client
from mvcnet_server.demo.process import free_port, running_gateway
from tests.support import services
from tests.support.rewriting import to_bytes


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    image, port = pydicom.dcmread(min(scan.iterdir())), free_port()
    uids = {"study_uid": image.StudyInstanceUID, "series_uid": image.SeriesInstanceUID}
    with (
        services.orthanc(
            folder, DicomModalities={"node": ["MVCNET", "127.0.0.1", port]}
        ) as orthanc,
        running_gateway(folder) as gateway,
        Client(gateway.url) as client,
    ):
        for path in scan.iterdir():
            orthanc.api.post("/instances", content=path.read_bytes())

        mark = pydicom.dcmread(
            io.BytesIO(client.diagnose(scan, lesion, include=["report"]).reports[0].to_bytes())
        )
        mark.Manufacturer, jobs = "a reader", count(1)
        with services.node(folder, orthanc, gateway, port) as node:

            def mark_to_report() -> None:
                mark.SOPInstanceUID, done = pydicom.uid.generate_uid(), next(jobs)
                stored = orthanc.api.post("/instances", content=to_bytes(mark)).json()["ID"]
                orthanc.api.post("/modalities/node/store", json=[stored]).raise_for_status()
                services.wait_until(lambda: node.events("job done") == done)

            getscu = [
                services.program("/usr/bin/getscu"),
                "-S",
                "-aet",
                "MVCNET",
                "-aec",
                "ORTHANC",
                "-k",
                "QueryRetrieveLevel=SERIES",
            ]
            getscu += [
                "-k",
                f"StudyInstanceUID={uids['study_uid']}",
                "-k",
                f"SeriesInstanceUID={uids['series_uid']}",
            ]

            def get_and_crop() -> None:
                (target := folder / "fetched").mkdir()
                subprocess.run(
                    [*getscu, "127.0.0.1", str(orthanc.dicom_port)],
                    cwd=target,
                    check=True,
                    env={"TCP_NODELAY": "1"},
                )
                baselines.diagnose(baselines.read(target), [lesion.center_lps_mm])
                shutil.rmtree(target)

            compare(
                "DIMSE",
                {
                    "getscu, then crop-first": get_and_crop,
                    "the node, mark to stored report": mark_to_report,
                },
                3,
            )
