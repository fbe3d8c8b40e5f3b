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


def test_nothing_is_drawn_where_images_are_missing_or_damaged(gateway, client, tmp_path):
    images = series()  # 2 mm apart, with the middle one of 25 at the centre
    scan = phantoms.save(images[:4] + images[8:], tmp_path / "ct")
    damaged = scan / "0016.dcm"  # once the 21st, 16 mm above the centre
    damaged.write_bytes(damaged.read_bytes()[:-1000])
    url = f"{gateway.url}/v1/scans/{client.hold_scan(scan).id}"
    geometry = httpx.get(f"{url}/geometry").json()
    assert (geometry["stack"]["gaps"], geometry["stack"]["numbers"][3:5]) == ([3], [4, 9])
    data = httpx.get(f"{url}/slice", params={"plane": "coronal", "position_mm": CENTER[1]}).content
    column = np.frombuffer(data, "<i2").reshape(49, 48)[:, 24]
    heights_mm = np.arange(24, -25, -1)
    is_unseen = column == -32768
    assert heights_mm[is_unseen].tolist() == [17, 16, 15, *range(-9, -18, -1)]
    expected = ramp(CENTER + np.outer(heights_mm, (0, 0, 1)) + (0.3, 0, 0))
    np.testing.assert_allclose(column[~is_unseen], expected[~is_unseen], atol=1.6)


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


def test_a_key_pushes_out_only_its_own_scans_and_the_limits_hold(tmp_path):
    reader, *writers = (letter * 16 for letter in "rabc")
    tiny = tmp_path / "tiny.mha"
    sitk.WriteImage(phantoms.volume(size=4), tiny)
    keys = {"api_keys": ",".join(writers), "read_only_api_keys": reader}
    with running_gateway(tmp_path, max_held_scans=5, **keys) as gateway:

        def hold(key):
            return httpx.post(
                f"{gateway.url}/v1/scans",
                files={"files": (tiny.name, tiny.read_bytes())},
                headers={"Authorization": f"Bearer {key}"},
            )

        def held_ids():
            return {folder.name for folder in spools(tmp_path)}

        first = {hold(writers[0]).json()["id"] for _ in range(2)}
        flood = [hold(reader).json()["id"] for _ in range(64)]
        assert held_ids() == {*first, flood[-1]}
        later = {hold(key).json()["id"] for key in writers[1:]}
        assert held_ids() == {*first, flood[-1], *later}
        newest = hold(reader).json()["id"]
        assert held_ids() == {*first, newest, *later}


def test_an_upload_is_refused_where_other_keys_hold_all_the_room(tmp_path):
    first, second = "a" * 16, "b" * 16
    with running_gateway(tmp_path, max_held_bytes=200_000, api_keys=f"{first},{second}") as gateway:
        with Client(gateway.url, api_key=first) as client:
            held = client.hold_scan(series())
        with Client(gateway.url, api_key=second, retries=0) as client, refused("overloaded"):
            client.hold_scan(series())
        assert [folder.name for folder in spools(tmp_path)] == [held.id]
