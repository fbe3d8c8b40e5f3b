"""One lesion in one series: an upload and an SDK call, beside the three baselines."""

from pathlib import Path

from benchmarks import baselines
from benchmarks.setting import baseline_server, prebuilt, scan_and_lesion, upload_form
from benchmarks.timing import compare
from mvcnet.pipeline import cut_lesions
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
        contenders = {
            "crop-first": files(f"{other}/crop-first"),
            "conventional": files(f"{other}/conventional"),
            "floor": files(f"{other}/floor"),
            "mvcnet, files": files(ours),
            "mvcnet, stored zip": archive(ours),
            "mvcnet, SDK": lambda: client.diagnose(scan, lesion),
            "crop-first, no HTTP": lambda: baselines.diagnose(
                baselines.read(scan), [lesion.center_lps_mm]
            ),
        }
        size = sum(map(len, contents.values()))
        compare(f"{len(contents)} slices, {size >> 20} MiB", contenders)
        (region,) = cut_lesions(scan, [lesion], client.model().views.cube_side_mm).regions
        print(f"The SDK sends {len(region.to_bytes()) / size:.2%} of the bytes.")
