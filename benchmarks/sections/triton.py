"""A Region through Triton on the CPU, beside the embedded engine."""

from pathlib import Path

from benchmarks.sections.engine import calls_a_second
from benchmarks.setting import prebuilt, scan_and_lesion
from benchmarks.timing import compare
from mvcnet.model import read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet_client.form import Form, region_files
from mvcnet_server.demo.process import running_gateway
from tests.support import services


def run(folder: Path) -> None:
    scan, lesion = scan_and_lesion(folder)
    regions = cut_lesions(
        scan, [lesion], read_manifest(shipped_repository()).likely_side_mm
    ).regions
    body = prebuilt(Form({}, regions=region_files(regions)))
    with (
        services.triton(shipped_repository(), folder) as triton,
        running_gateway(folder / "embedded") as embedded,
        running_gateway(folder / "remote", triton=triton.address) as remote,
    ):
        urls = {"embedded": f"{embedded.url}/v1/diagnose", "Triton": f"{remote.url}/v1/diagnose"}
        compare("One client", {name: body(url) for name, url in urls.items()}, rounds=30)
        print(
            f"16 clients through Triton: {calls_a_second([body(urls['Triton']) for _ in range(16)]):.0f} lesions a second"
        )
