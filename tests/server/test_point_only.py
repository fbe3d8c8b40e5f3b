"""A point with no diameter, through every interface."""

import csv
import io
import json

import httpx
import pydicom
import pytest
from PIL import Image

from mvcnet.schema import Lesion
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support.checks import NODULES, SOLID, assert_problem, assert_same_numbers, post, refused

# Off the centre of the 31 mm nodule, so that the first cube which is cut is too small.
CLICK = Lesion(center_lps_mm=(77, 80, -188))
HEART = Lesion(center_lps_mm=(0, -30, -215))


@pytest.fixture(scope="module")
def expected(gateway, lidc):
    with Client(gateway.url) as client:
        return client.diagnose(lidc / "ct", CLICK, include=["outline"]).lesions[0]


def test_the_reply_echoes_the_point_and_gives_the_measured_diameter(expected):
    assert expected.center_lps_mm == CLICK.center_lps_mm
    assert expected.diameter_mm == expected.measured.diameter_mm == pytest.approx(31, rel=0.15)
    assert expected.measured.center_lps_mm == pytest.approx(SOLID.center_lps_mm, abs=1.5)
    assert expected.summary.startswith("solid") and expected.suspicion.startswith("high")


def test_the_outline_lies_on_the_scans_own_slices_and_comes_only_on_request(expected, client, lidc):
    headers = (pydicom.dcmread(path, stop_before_pixels=True) for path in (lidc / "ct").iterdir())
    depths = {round(float(header.ImagePositionPatient[2]), 3) for header in headers}
    drawn = {point[2] for polygon in expected.outline for point in polygon}
    assert drawn <= depths and 7 <= len(drawn) <= 13
    assert client.diagnose(lidc / "ct", CLICK).lesions[0].outline is None


def test_an_upload_a_held_scan_and_several_lesions_give_the_same(expected, gateway, client, lidc):
    files = {path.name: path.read_bytes() for path in (lidc / "ct").iterdir()}
    reply = post(gateway.url, {"center_lps_mm": "77,80,-188", "include": "outline"}, files)
    assert reply.json()["lesions"][0]["measured"] == expected.measured.model_dump(mode="json")
    held = client.diagnose(client.hold_scan(lidc / "ct"), CLICK).lesions[0]
    small, large = client.diagnose(lidc / "ct", [NODULES[3], CLICK]).lesions
    assert (small.id, small.diameter_mm, large.id) == ("1", 13.3, "2")
    for found in (held, large):
        assert_same_numbers(found, expected)


def test_where_nothing_is_outlined_there_is_no_size(client, lidc):
    diagnosis = client.diagnose(lidc / "ct", HEART, include=["outline", "report", "preview"])
    (found,) = diagnosis.lesions
    assert found.abstained.code == "no_lesion" and len(found.views) == 9 and diagnosis.reports
    assert (found.diameter_mm, found.measured, found.attributes, found.outline) == (None,) * 4


def test_the_command_says_it_in_words(expected, cli, lidc):
    printed = cli("diagnose", lidc / "ct", "--center-lps-mm", "77,80,-188")
    assert expected.summary in printed and expected.suspicion in printed
    assert "1.00" not in printed.partition("Similar")[0]
    given = cli("diagnose", lidc / "ct", "--center-lps-mm", "77,80,-188", "--json", "--outline")
    assert len(json.loads(given)["lesions"][0]["outline"]) == len(expected.outline)


def test_batch_keeps_the_measurements(expected, cli, lidc, tmp_path):
    (tmp_path / "a.csv").write_text(f"scan,x_mm,y_mm,z_mm\n{lidc / 'ct'},77,80,-188\n")
    cli("batch", tmp_path / "a.csv", "-o", tmp_path / "b.csv")
    (row,) = csv.DictReader((tmp_path / "b.csv").read_text(encoding="utf-8-sig").splitlines())
    assert float(row["volume_mm3"]) == expected.measured.volume_mm3
    assert float(row["measured_diameter_mm"]) == expected.measured.diameter_mm
    assert float(row["attribute_texture"]) == expected.attributes["texture"]


def test_reference_lesions_have_pictures_and_spread_similarities(client, gateway, lidc):
    similar = client.diagnose(lidc / "ct", NODULES[3], similar=100).lesions[0].similar
    assert similar[0].similarity - similar[-1].similarity > 0.15
    assert any(lesion.label is None and 2.5 < lesion.rating < 3.5 for lesion in similar)
    pictures = [httpx.get(gateway.url + lesion.picture).content for lesion in similar[:2]]
    assert pictures[0] != pictures[1] and Image.open(io.BytesIO(pictures[0])).width > 400
    assert_problem(httpx.get(f"{gateway.url}/v1/reference/929/views.png"), 404, "not_found")


def test_a_model_with_no_outliner_asks_for_the_diameter(four_class_model, chest, tmp_path):
    with (
        running_gateway(tmp_path, model_repository=four_class_model) as gateway,
        Client(gateway.url) as client,
    ):
        for upload in (False, True):
            with refused("invalid_lesion", "no outliner", "diameter_mm"):
                client.diagnose(chest, Lesion(center_lps_mm=(88, 30, -30)), upload=upload)
        sized = Lesion(center_lps_mm=(88, 30, -30), diameter_mm=8)
        (found,) = client.diagnose(chest, sized, include=["outline"]).lesions
    assert (found.measured, found.outline, found.similar[0].picture) == (None, None, None)
