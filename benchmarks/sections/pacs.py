"""The DICOMweb route against Orthanc, beside fetching the whole series and then crop-first."""

import json
import shutil
from pathlib import Path

import pydicom

from benchmarks import baselines
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support import services


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    image = pydicom.dcmread(min(scan.iterdir()))
    uids = {"study_uid": image.StudyInstanceUID, "series_uid": image.SeriesInstanceUID}
    with (
        services.orthanc(folder) as orthanc,
        running_gateway(folder, pacs=json.dumps({"main": orthanc.pacs})) as gateway,
        Client(gateway.url) as client,
    ):
        for path in scan.iterdir():
            orthanc.api.post("/instances", content=path.read_bytes())

        def fetch_and_crop() -> None:
            accept = {"Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'}
            accept["Accept-Encoding"] = "identity"
            reply = orthanc.api.get(
                "/dicom-web/studies/{study_uid}/series/{series_uid}".format(**uids), headers=accept
            )
            boundary = reply.headers["content-type"].partition("boundary=")[2].strip('"').encode()
            (target := folder / "fetched").mkdir()
            for number, part in enumerate(reply.content.split(b"--" + boundary)[1:-1]):
                (target / f"{number}.dcm").write_bytes(
                    memoryview(part)[part.index(b"\r\n\r\n") + 4 : -2]
                )
            baselines.diagnose(baselines.read(target), [lesion.center_lps_mm])
            shutil.rmtree(target)

        contenders = {
            "fetch all, then crop-first": fetch_and_crop,
            "Orthanc's metadata alone": lambda: orthanc.api.get(
                "/dicom-web/studies/{study_uid}/series/{series_uid}/metadata".format(**uids),
                headers={"Accept-Encoding": "identity"},
            ),
            "mvcnet": lambda: client.diagnose_in_pacs("main", **uids, lesions=lesion),
            "mvcnet, storing the report": lambda: client.diagnose_in_pacs(
                "main", **uids, lesions=lesion, store_report=True
            ),
        }
        compare("DICOMweb", contenders, rounds=15)
