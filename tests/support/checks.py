"""Assertions and calls that many tests share."""

from contextlib import contextmanager

import httpx
import numpy as np
import pytest

from mvcnet.errors import MvcnetError
from mvcnet.schema import Lesion

SOLID = Lesion(center_lps_mm=(72.01, 77.32, -191.14), diameter_mm=31)
# The nodules of lidc-0003, by the number that its SEG and SR files give them.
NODULES = {
    1: Lesion(center_lps_mm=(73.83, 74.15, -213.63), diameter_mm=31.7),
    2: SOLID,
    3: Lesion(center_lps_mm=(23.72, -47.65, -172.51), diameter_mm=13.3),
    4: Lesion(center_lps_mm=(-47.17, -29.91, -169.25), diameter_mm=15.0),
}


@contextmanager
def refused(code, *words):
    with pytest.raises(MvcnetError) as caught:
        yield
    assert caught.value.code == code, caught.value.detail
    for word in words:
        assert word in caught.value.detail


def assert_problem(response, status, code, *words):
    assert response.headers["content-type"] == "application/problem+json", response.text[:300]
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code), (
        problem
    )
    for word in words:
        assert word in problem["detail"]


def fields_of(lesion):
    return {
        "center_lps_mm": ",".join(map(str, lesion.center_lps_mm)),
        "diameter_mm": str(lesion.diameter_mm),
    }


def post(url, fields, files, path="/v1/diagnose", **options):
    """`files` maps names to bytes."""
    parts = [("files", item) for item in files.items()] or [("files", ("", b""))]
    return httpx.post(url + path, data=fields, files=parts, timeout=120, **options)


def assert_same_numbers(a, b, tolerance=1e-4):
    np.testing.assert_allclose(a.embeddings, b.embeddings, atol=tolerance, rtol=tolerance)
    assert a.probabilities == pytest.approx(b.probabilities, abs=tolerance)
    assert a.abstained == b.abstained
