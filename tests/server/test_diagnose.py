import base64
import io
import json
import subprocess

import httpx
import numpy as np
import pytest
from PIL import Image

from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Diagnosis, Lesion, Options
from mvcnet.tables import lesion_of, read_lesion_table
from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from mvcnet_server.demo.synthetic import NODULES as SYNTHETIC
from tests.support import phantoms
from tests.support.checks import (
    NODULES,
    SOLID,
    assert_problem,
    assert_same_numbers,
    fields_of,
    post,
    refused,
)
from tests.support.phantoms import LESION, series
from tests.support.rewriting import zipped
from tests.support.services import program

FILES = {"scan.zip": zipped(series())}
FIELDS = fields_of(LESION)


def test_curl_the_sdk_and_the_command_agree_on_the_solid_nodule(
    gateway, client, cli, lidc, tmp_path
):
    (tmp_path / "series.zip").write_bytes(
        zipped({p.name: p.read_bytes() for p in (lidc / "ct").iterdir()})
    )
    form = [
        "-F",
        "center_lps_mm=72.0,77.3,-191.1",
        "-F",
        "diameter_mm=31",
        "-F",
        "files=@series.zip",
    ]
    reply = subprocess.check_output(
        [program("curl"), "-sS", *form, f"{gateway.url}/v1/diagnose"], cwd=tmp_path
    )
    diagnosis = Diagnosis.model_validate_json(reply)
    (lesion,) = diagnosis.lesions
    assert (lesion.label, lesion.instance_number, len(lesion.similar)) == ("malignant", 65, 5)
    assert lesion.probabilities["malignant"] > 0.9
    assert (lesion.embeddings.shape[0], lesion.embeddings.dtype) == (9, np.float32)
    assert lesion.center_pixel == pytest.approx((366.7, 350.2), abs=0.1)
    assert (
        np.linalg.norm(lesion.search_vector) == pytest.approx(1)
        and len(lesion.search_vector) <= 128
    )
    given = Lesion(center_lps_mm=(72.0, 77.3, -191.1), diameter_mm=31)
    assert (
        client.diagnose(lidc / "ct", given)
        == client.diagnose(lidc / "ct", given, upload=True)
        == diagnosis
    )
    command = [
        "diagnose",
        lidc / "ct",
        "--center-lps-mm",
        "72.0,77.3,-191.1",
        "--diameter-mm",
        31,
        "--json",
    ]
    for more in ([], ["--server", gateway.url]):
        assert Diagnosis.model_validate_json(cli(*command, *more)) == diagnosis


def test_cubes_that_others_cut_give_the_dicom_files_probabilities(client, lidc):
    rows = read_lesion_table(lidc / "cubes.csv")
    assert len(rows) == 3
    for row in rows:
        cube, whole = (
            client.diagnose(s, lesion_of(row)).lesions[0]
            for s in (lidc / row.text("scan"), lidc / "ct")
        )
        assert cube.probabilities == pytest.approx(whole.probabilities, abs=0.05)


def test_it_answers_for_real_nodules_and_abstains_on_wrong_points(client, lidc):
    assert all(
        lesion.label for lesion in client.diagnose(lidc / "ct", list(NODULES.values())).lesions
    )
    wrong = {
        "heart": (20, -30, -200), "liver": (-80, 0, -320), "spine": (0, 70, -190), "air": (0, -190, -190),
        "RAS as LPS": (-72.01, -77.32, -191.14), "beside": (-72.2, -29.9, -169.3),
    }  # fmt: skip
    lesions = [
        Lesion(id=name, center_lps_mm=center, diameter_mm=15) for name, center in wrong.items()
    ]
    for lesion in client.diagnose(lidc / "ct", lesions).lesions:
        assert lesion.abstained.code == "no_lesion", lesion.id
        assert (lesion.label, lesion.probabilities, lesion.similar, len(lesion.views)) == (
            None,
            None,
            [],
            9,
        )


def test_it_abstains_outside_the_manifests_range(client, real_data):
    for diameter_mm, code in ((77, "diameter_out_of_range"), (45, "spacing_out_of_range")):
        cancer = Lesion(center_lps_mm=(-57.5, -102.8, 202.6), diameter_mm=diameter_mm)
        assert (
            client.diagnose(real_data / "siemens-8mm/series2", cancer).lesions[0].abstained.code
            == code
        )


def test_fields_may_follow_the_files(gateway):
    parts = [("files", item) for item in FILES.items()] + [
        (k, (None, v)) for k, v in FIELDS.items()
    ]
    assert (
        httpx.post(f"{gateway.url}/v1/diagnose", files=parts).json()
        == post(gateway.url, FIELDS, FILES).json()
    )


def test_many_lesions_keep_their_order_and_ids(client, chest):
    lesions = [
        SYNTHETIC[n % 2].model_copy(update={"id": None if n else "first"}) for n in range(70)
    ]
    found = client.diagnose(chest, lesions, upload=True).lesions
    assert [lesion.id for lesion in found[:3]] == ["first", "2", "3"]
    assert [lesion.label for lesion in found] == ["malignant", "benign"] * 35


@pytest.mark.parametrize(
    ("changes", "code", "word"),
    [
        ({"diameter_mm": "0"}, "invalid_lesion", "diameter_mm"),
        ({"center_lps_mm": ""}, "invalid_lesion", "center_lps_mm"),
        ({"center_ras_mm": "1,2,3"}, "invalid_lesion", "exactly one"),
        ({"center_lps_mm": "1,2"}, "invalid_lesion", "center_lps_mm"),
        ({"center_lps_mm": "11,3,-23,7,41,9"}, "invalid_lesion", "center_lps_mm"),
        ({"center_lps_mm": "nan,2,3"}, "invalid_lesion", "finite"),
        ({"diameter_mm": "inf"}, "invalid_lesion", "finite"),
        ({"diameter_mm": "-3"}, "invalid_lesion", "greater than 0"),
        ({"center_lps_mm": "0,0,900"}, "center_outside_scan", "z 17.9 to 65.9"),
        ({"center_lps_mm": "", "center_pixel": "3,4"}, "invalid_lesion", "instance_number"),
        ({"diameter_mm": ["9", "10"]}, "invalid_request", "2 times"),
        ({"centre": "1,2,3"}, "invalid_request", "'centre'"),
        ({"similar": "101"}, "invalid_request", "similar"),
        ({"include": "all"}, "invalid_request", "preview"),
        ({"lesions": "[{"}, "invalid_request", "JSON"),
        ({"lesions": "[]"}, "invalid_lesion", "replaces"),
        ({"scan_id": "abc"}, "invalid_request", "exactly one"),
    ],
)
def test_a_wrong_field_is_named(gateway, changes, code, word):
    assert_problem(post(gateway.url, FIELDS | changes, FILES), 422, code, word)


def test_other_malformed_requests(gateway):
    url = f"{gateway.url}/v1/diagnose"
    assert_problem(post(gateway.url, FIELDS, {}), 422, "invalid_request", "files")
    assert_problem(
        post(gateway.url, {"lesions": json.dumps([{"diameter_mm": 3}])}, FILES),
        422,
        "invalid_lesion",
        "Lesion 1",
    )
    assert_problem(httpx.post(url, json=FIELDS), 415, "unsupported_media_type")
    broken = {
        "content": b"--x\r\nContent-Disp",
        "headers": {"Content-Type": "multipart/form-data; boundary=x"},
    }
    assert_problem(httpx.post(url, **broken), 400, "malformed_body")
    assert_problem(httpx.post(url, files={"regions": b"junk"}), 422, "invalid_region")
    assert_problem(httpx.get(url), 405, "method_not_allowed")
    assert_problem(httpx.get(url + "s"), 404, "not_found")


@pytest.mark.parametrize(
    ("path", "name"), [("diagnose", "files"), ("diagnose", "annotations"), ("scans", "files")]
)
def test_a_path_that_curl_sends_without_its_at_sign_is_explained(gateway, path, name):
    command = [program("curl"), "-s", "-F", f"{name}=my scans/a.zip", f"{gateway.url}/v1/{path}"]
    problem = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert problem["code"] == "invalid_request"
    assert f"-F {name}=@" in problem["detail"]


def test_a_file_needs_no_name(gateway):
    parts = [("files", (None, FILES["scan.zip"]))]
    assert httpx.post(f"{gateway.url}/v1/diagnose", data=FIELDS, files=parts).status_code == 200


def test_a_region_too_small_for_the_model_is_refused(client):
    with refused("region_too_small"):
        client.diagnose_regions(cut_lesions(series(), [LESION], lambda _: 12).regions, Options())


def test_the_parts_of_the_evidence_add_up_to_the_logits(client, chest):
    for lesion in client.diagnose(chest, SYNTHETIC, include=["evidence", "preview"]).lesions:
        evidence = lesion.evidence
        logits = np.array(
            [
                base + sum(v.scores[name] for v in evidence.views)
                for name, base in evidence.base_scores.items()
            ]
        )
        np.testing.assert_allclose(
            logits - np.logaddexp(*logits), np.log(list(lesion.probabilities.values())), atol=1e-4
        )
        assert Image.open(io.BytesIO(base64.b64decode(lesion.preview))).format == "PNG"
    # What makes the small nodule benign is its calcium, in the four middle patches.
    heat = np.sum([view.heat_map for view in evidence.views], axis=0)
    assert set(np.unravel_index(np.abs(heat).argmax(), heat.shape)) <= {4, 5}


def test_a_four_class_three_view_model_is_served_by_the_same_code(four_class_model, tmp_path):
    with (
        running_gateway(tmp_path, model_repository=four_class_model) as gateway,
        Client(gateway.url) as client,
    ):
        for kind in ("calcified", "rod", "shell", "solid"):
            scan = phantoms.volume(phantoms.blob(kind, 11, seed=99))
            (found,) = client.diagnose(scan, LESION, include=["evidence"]).lesions
            assert (found.label, found.similar[0].label, len(found.probabilities)) == (
                kind,
                kind,
                4,
            )
            assert [view.name for view in found.evidence.views] == ["axial", "coronal", "xz_plus"]


def test_a_held_scan_gives_the_uploads_result_until_it_is_released(client, chest):
    held = client.hold_scan(chest)
    assert [series.slices for series in held.series] == [100]
    for _ in range(2):
        assert client.diagnose(held, SYNTHETIC) == client.diagnose(chest, SYNTHETIC)
    client.release_scan(held)
    with refused("not_found", "expired"):
        client.diagnose(held, SYNTHETIC)


def test_a_held_scan_takes_marks(client, lidc):
    held, seg = client.hold_scan(lidc / "ct"), sorted((lidc / "seg").iterdir())[1]
    assert_same_numbers(
        *(client.diagnose(s, annotations=seg).lesions[0] for s in (held, lidc / "ct"))
    )
    assert client.diagnose(held, SOLID, include=["report"]).reports
