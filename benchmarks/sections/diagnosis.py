"""One lesion in one series: an upload and an SDK call, beside the baselines."""

from pathlib import Path

from benchmarks import baselines, lean
from benchmarks.setting import baseline_server, prebuilt, scan_and_lesion, upload_form
from benchmarks.timing import compare
from mvcnet.scan.files import in_memory
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.rewriting import zipped


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    contents = {path.name: path.read_bytes() for path in sorted(scan.iterdir())}
    files, archive = (
        prebuilt(upload_form(s, [lesion])) for s in (scan, in_memory("scan.zip", zipped(contents)))
    )
    with (
        running_gateway(folder) as gateway,
        baseline_server(folder) as other,
        Client(gateway.url) as client,
    ):
        ours = f"{gateway.url}/v1/diagnose"
        title = f"{len(contents)} slices, {sum(map(len, contents.values())) >> 20} MiB"
        uploads = {
            "lean": files(f"{other}/lean"),
            "crop-first": files(f"{other}/crop-first"),
            "conventional": files(f"{other}/conventional"),
            "floor": files(f"{other}/floor"),
            "mvcnet, files": files(ours),
            "mvcnet, stored zip": archive(ours),
        }
        compare(f"{title}, uploaded", uploads)
        point = lesion.model_copy(update={"diameter_mm": None})
        from_folder = {
            "lean": lambda: lean.cut_views(list(scan.iterdir()), lesion.center_lps_mm),
            "crop-first": lambda: baselines.diagnose(baselines.read(scan), [lesion.center_lps_mm]),
            "mvcnet, SDK": lambda: client.diagnose(scan, lesion),
            "mvcnet, SDK, no diameter": lambda: client.diagnose(scan, point),
        }
        compare(f"{title}, from a folder", from_folder)
