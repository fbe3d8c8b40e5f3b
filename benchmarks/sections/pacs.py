"""The DICOMweb route against Orthanc, beside an expert's script and the usual way."""

import io
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path

import httpx
import pydicom

from benchmarks import baselines, lean
from benchmarks.setting import scan_and_lesions
from benchmarks.timing import compare
from mvcnet.schema import Lesion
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
    scan, (lesion, usual) = scan_and_lesions(folder)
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
        names = count()

        def metadata() -> httpx.Response:
            return orthanc.api.get(f"{series}/metadata", headers=_IDENTITY)

        def fetch_one(header: dict) -> io.BytesIO:
            url = f"{series}/instances/{header['00080018']['Value'][0]}"
            return io.BytesIO(files_in(orthanc.api.get(url, headers=_AS_STORED))[0])

        def fetch_near_and_cut(target: Lesion) -> None:
            headers, center = metadata().json(), target.center_lps_mm
            near = [h for h in headers if abs(h["00200032"]["Value"][2] - center[2]) < 23]
            with ThreadPoolExecutor(6) as pool:
                lean.cut_views(list(pool.map(fetch_one, near)), center)

        def fetch_all_and_crop() -> None:
            (target := folder / "fetched").mkdir()
            for number, file in enumerate(files_in(orthanc.api.get(series, headers=_AS_STORED))):
                (target / f"{number}.dcm").write_bytes(file)
            baselines.diagnose(baselines.read(target), [lesion.center_lps_mm])
            shutil.rmtree(target)

        def store_a_new_report() -> None:
            renamed = lesion.model_copy(update={"id": str(next(names))})
            diagnosis = client.diagnose_in_pacs("main", **uids, lesions=renamed, store_report=True)
            assert diagnosis.not_stored is None

        def beside_lean(target: Lesion) -> dict:
            return {
                "lean: the near slices' views, no network": partial(fetch_near_and_cut, target),
                "mvcnet": partial(client.diagnose_in_pacs, "main", **uids, lesions=target),
            }

        others = {
            "fetch all, then crop-first": fetch_all_and_crop,
            "Orthanc's metadata alone": metadata,
            "mvcnet, storing the report": store_a_new_report,
        }
        compare(f"DICOMweb, {lesion.diameter_mm:.0f} mm", beside_lean(lesion) | others)
        compare(f"DICOMweb, {usual.diameter_mm:.0f} mm", beside_lean(usual))
