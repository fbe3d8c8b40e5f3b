import httpx
import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support import phantoms
from tests.support.checks import refused
from tests.support.phantoms import CENTER, LESION, ramp, series
from tests.support.services import wait_until


def spools(folder):
    return list(folder.glob("data/scratch/*/scans/*"))


@pytest.mark.parametrize(
    ("plane", "across", "down", "depth"),
    [("axial", 0, 1, 2), ("coronal", 0, 2, 1), ("sagittal", 1, 2, 0)],
)
def test_slices_lie_where_the_geometry_says(gateway, client, plane, across, down, depth):
    url = f"{gateway.url}/v1/scans/{client.hold_scan(series(axes=((0, -1, 0), (0, 0, 1)), size=(40, 50))).id}"
    geometry = httpx.get(f"{url}/geometry").json()
    data = httpx.get(f"{url}/slice", params={"plane": plane, "position_mm": CENTER[depth]}).content
    rows, columns = (
        np.mgrid[: geometry["size"][down], : geometry["size"][across]] * geometry["pixel_mm"]
    )
    points = np.zeros((*rows.shape, 3)) + CENTER
    points[..., across] = geometry["low_lps_mm"][across] + columns
    points[..., down] = (
        geometry["high_lps_mm"][2] - rows if down == 2 else geometry["low_lps_mm"][1] + rows
    )
    np.testing.assert_allclose(
        np.frombuffer(data, "<i2").reshape(rows.shape), ramp(points), atol=1.6
    )


def test_workers_share_held_scans_and_deleting_leaves_nothing(tmp_path):
    sitk.WriteImage(phantoms.volume(), tmp_path / "scan.nii.gz")
    with running_gateway(tmp_path, workers=2) as gateway:
        with Client(gateway.url) as client:
            held = client.hold_scan(tmp_path / "scan.nii.gz")
        for _ in range(12):  # each connection may reach either worker
            with Client(gateway.url) as client:
                assert client.diagnose(held, LESION).lesions[0].center_voxel == (25, 25, 25)
        assert 'route="/v1/diagnose",status="200"} 12.0' in httpx.get(f"{gateway.url}/metrics").text
        with Client(gateway.url) as client:
            client.release_scan(held)
        assert spools(tmp_path) == []


def test_the_store_is_bounded_in_size_and_time(tmp_path):
    with (
        running_gateway(tmp_path, max_held_bytes=320_000, held_scan_seconds=4) as gateway,
        Client(gateway.url) as client,
    ):
        images = series()
        first, second = client.hold_scan(images), client.hold_scan(images)
        client.diagnose(first, LESION)
        client.hold_scan(images)
        client.diagnose(first, LESION)
        with refused("not_found"):
            client.diagnose(second, LESION)
        with refused("unpacked_too_large"):
            client.hold_scan(series(size=(128, 128)))
        with refused("no_scan"):
            client.hold_scan(tmp_path / "gateway.log")
        assert len(spools(tmp_path)) <= 2
        wait_until(lambda: not spools(tmp_path))
