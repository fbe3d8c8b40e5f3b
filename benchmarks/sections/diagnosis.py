"""The headline: one lesion in one series, by upload and from a folder, beside the lean script."""

from pathlib import Path

from benchmarks import lean
from benchmarks.setting import baseline_server, prebuilt, scan_and_lesions, upload_form
from benchmarks.timing import compare
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.rewriting import zipped


def run(folder: Path) -> None:
    scan, lesions = scan_and_lesions(folder)
    with running_gateway(folder) as gateway, baseline_server(folder) as other:
        for lesion in lesions:
            _uploaded(scan, lesion, f"{gateway.url}/v1/diagnose", other)
            _from_folder(scan, lesion, gateway.url, folder)


def _uploaded(scan: Path, lesion: Lesion, ours: str, other: str) -> None:
    contents = {path.name: path.read_bytes() for path in sorted(scan.iterdir())}
    files = prebuilt(upload_form(scan, [lesion]))
    archive = prebuilt(upload_form(in_memory("scan.zip", zipped(contents)), [lesion]))
    size = f"{len(contents)} slices, {sum(map(len, contents.values())) >> 20} MiB"
    contenders = {
        "lean": files(f"{other}/cut_views"),
        "floor": files(f"{other}/floor"),
        "mvcnet": files(ours),
    }
    compare(f"{lesion.diameter_mm:g} mm, {size}, uploaded as files", contenders)
    contenders = {"lean": archive(f"{other}/cut_from_zip"), "mvcnet": archive(ours)}
    compare(f"{lesion.diameter_mm:g} mm, uploaded as a stored zip", contenders)


def _from_folder(scan: Path, lesion: Lesion, url: str, folder: Path) -> None:
    point = lesion.model_copy(update={"diameter_mm": None})
    with Client(url) as client, Client.local(data_dir=folder / "local") as local:
        contenders = {
            "lean": lambda: lean.cut_views(list(scan.iterdir()), lesion.center_lps_mm),
            "SDK": lambda: client.diagnose(scan, lesion),
            "SDK, no diameter": lambda: client.diagnose(scan, point),
            "Client.local()": lambda: local.diagnose(scan, lesion),
            "Client.local(), no diameter": lambda: local.diagnose(scan, point),
        }
        compare(f"{lesion.diameter_mm:g} mm, from a folder", contenders)
