"""The DICOMweb route against Orthanc, beside an expert's script and the usual way."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import httpx
import pydicom

from benchmarks import baselines, lean
from benchmarks.setting import scan_and_lesion
from benchmarks.timing import compare
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support import services

_IDENTITY = {"Accept-Encoding": "identity"}
_AS_STORED = _IDENTITY | {
    "Accept": 'multipart/related; type="application/dicom"; transfer-syntax=*'
}


def files_in(reply: httpx.Response) -> list[memoryview]:
    boundary = reply.headers["content-type"].partition("boundary=")[2].strip('"').encode()
    parts = reply.content.split(b"--" + boundary)[1:-1]
    return [memoryview(part)[part.index(b"\r\n\r\n") + 4 : -2] for part in parts]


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

        series = "/dicom-web/studies/{study_uid}/series/{series_uid}".format(**uids)
        center, names = lesion.center_lps_mm, count()

        def metadata() -> httpx.Response:
            return orthanc.api.get(f"{series}/metadata", headers=_IDENTITY)

        def fetch_one(header: dict) -> io.BytesIO:
            url = f"{series}/instances/{header['00080018']['Value'][0]}"
            return io.BytesIO(files_in(orthanc.api.get(url, headers=_AS_STORED))[0])

        def fetch_near_and_cut() -> None:
            headers = metadata().json()
            near = [h for h in headers if abs(h["00200032"]["Value"][2] - center[2]) < 23]
            with ThreadPoolExecutor(6) as pool:
                lean.cut_views(list(pool.map(fetch_one, near)), center)

        def fetch_all_and_crop() -> None:
            (target := folder / "fetched").mkdir()
            for number, file in enumerate(files_in(orthanc.api.get(series, headers=_AS_STORED))):
                (target / f"{number}.dcm").write_bytes(file)
            baselines.diagnose(baselines.read(target), [center])
            shutil.rmtree(target)

        def store_a_new_report() -> None:
            renamed = lesion.model_copy(update={"id": str(next(names))})
            diagnosis = client.diagnose_in_pacs("main", **uids, lesions=renamed, store_report=True)
            assert diagnosis.not_stored is None

        contenders = {
            "lean: the near slices' views, no network": fetch_near_and_cut,
            "fetch all, then crop-first": fetch_all_and_crop,
            "Orthanc's metadata alone": metadata,
            "mvcnet": lambda: client.diagnose_in_pacs("main", **uids, lesions=lesion),
            "mvcnet, storing the report": store_a_new_report,
        }
        compare("DICOMweb", contenders, rounds=15)
