"""The viewer in real Chromium, behind a proxy with a path prefix."""

import httpx
import numpy as np
import pytest
import SimpleITK as sitk

from mvcnet_client import Client
from mvcnet_server.demo.process import running_gateway
from tests.support import phantoms, services
from tests.support.balls import ball_series, balls
from tests.support.proxy import running_proxy
from tests.support.viewer import choose, open_page, wait_for_scan


@pytest.fixture(scope="module")
def browser():
    with services.chromium() as running:
        yield running


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return phantoms.save(ball_series(), tmp_path_factory.mktemp("scans") / "it's ct")


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    path = tmp_path_factory.mktemp("scans") / "case 9.nii.gz"
    sitk.WriteImage(phantoms.volume(balls(1), np.zeros(3), 81), path)
    return path


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A gateway whose library and held scans the tests may change."""
    with running_gateway(tmp_path_factory.mktemp("site")) as running:
        yield running


@pytest.fixture
def held(site):
    """Lists the ids of the scans that were held since the test began."""

    def every():
        return {path.parent.name for path in site.log.parent.glob("data/scratch/*/scans/*/index*")}

    before = every()
    return lambda: every() - before


@pytest.fixture
def library(site):
    with Client(site.url) as client:
        yield client
        for lesion in list(client.list_lesions()):
            httpx.delete(f"{site.url}/v1/lesions/{lesion.id}").raise_for_status()


@pytest.fixture
def proxy(site):
    with running_proxy(site.url) as running:
        yield running


@pytest.fixture
def blank(browser, proxy, held):
    page = open_page(browser, proxy.url)
    yield page
    assert (page.title(), page.faults) == ("mvcnet", [])
    page.context.close()


@pytest.fixture
def page(blank, folder):
    choose(blank, folder)
    wait_for_scan(blank)
    return blank
