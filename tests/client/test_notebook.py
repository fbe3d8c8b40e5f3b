"""A result in a real Jupyter kernel, as Chromium shows it."""

import base64
import io
import pickle
import re

import nbclient
import nbformat
import numpy as np
import pytest
from PIL import Image

from mvcnet.geometry import PLANES
from mvcnet.reports.outlined_views import SlicedOutline, outlined_sheet
from mvcnet.reports.preview import png, view_box, view_sheet
from mvcnet_client import Client
from mvcnet_server.demo.synthetic import NODULES
from tests.support import services

HOSTILE = "<img src=x onerror=\"document.title='run'\"> $a$ &amp;"


def pictures_in(html):
    found = re.findall(r"base64,([^\"]+)", html)
    return [Image.open(io.BytesIO(base64.b64decode(text))) for text in found]


def test_a_notebook_shows_a_result_and_runs_workers(real_data, tmp_path):
    cells = [
        f"from mvcnet_client import Client\nimport os\nos.chdir({str(real_data)!r})\ntext = {HOSTILE!r}",
        f"""with Client.local(data_dir={str(tmp_path / "library")!r}) as client:
            client.add_lesions("whole-scans/LIDC-IDRI-0005.nii", dict(id=text, center_lps_mm=(44.27, 100.3, -139.73)), label=text)
            point = dict(id=text, center_lps_mm=(23.72, -47.65, -172.51))
            result = client.diagnose("lidc-0003/ct", point)
            own = client.diagnose("lidc-0003/ct", point, similar_source="site")
            table = client.diagnose_table("lidc-0003/cubes.csv", workers=2)
            assert result.lesions[0].preview is None and table["error"].null_count == 3""",
        "result",
        "own.lesions[0]",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    assert "3/3" in "".join(output["text"] for output in notebook.cells[1].outputs)
    html = "".join(cell.outputs[0]["data"]["text/html"] for cell in notebook.cells[2:])
    with services.chromium() as browser:
        page = browser.new_page()
        page.set_content(html)
        page.screenshot(path=tmp_path / "result.png", full_page=True)
        text, title = page.inner_text("body"), page.title()
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert title == "" and text.count(HOSTILE) == 4
    assert widths == [492, *[160] * 5, 492, 160]
    assert re.search(r"Longest diameter\s+1[2-5]\.\d mm", text) and "LIDC-IDRI-" in text
    red, _, blue = np.asarray(pictures_in(html)[0]).T
    assert (red != blue).sum() > 9 * 100


def test_a_connected_clients_result_has_its_pictures_but_is_saved_without_its_key(gateway, chest):
    with Client(gateway.url, api_key="a secret of some length") as client:
        result = client.diagnose(chest, NODULES[0], similar=2, include=["preview", "outline"])
    assert len(pictures_in(result._repr_html_())) == 3
    saved = pickle.dumps(result)
    assert b"secret" not in saved and pickle.loads(saved) == result


def test_an_abstention_is_shown_with_its_reason(local, chest):
    result = local.diagnose(chest, {"center_lps_mm": (0, 0, 0)}, include=["preview", "outline"])
    assert f"[{result.lesions[0].abstained.code}]" in result._repr_html_()


@pytest.mark.parametrize("name", PLANES)
def test_a_balls_outline_is_its_circle_in_each_view(name):
    center, radius_mm, side_mm = np.array([3.0, -2, 4]), 9, 32
    turn = np.linspace(0, 2 * np.pi, 60)[:, None]
    circle = np.hstack([np.cos(turn), np.sin(turn), 0 * turn])
    rings = [
        center + (0, 0, z) + circle * np.sqrt(radius_mm**2 - z**2) for z in np.arange(-8.75, 9, 0.5)
    ]
    blank = png(view_sheet([name], np.full((1, 8, 8), -1000)))
    drawn = outlined_sheet(blank, [name], (0, 0, 0), side_mm, SlicedOutline(rings, 0.5))
    rows, columns = np.nonzero(np.asarray(Image.open(io.BytesIO(drawn)).crop(view_box(0)))[..., 0])
    across, down = (axis / np.linalg.norm(axis) for axis in PLANES[name])
    points = (np.outer(columns - 79.5, across) + np.outer(rows - 79.5, down)) * side_mm / 160
    assert len(points) > 150
    np.testing.assert_allclose(np.linalg.norm(points - center, axis=1), radius_mm, atol=0.35)
