"""Requests that share a turn at the engine get what each would get alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from mvcnet.model import EmbeddedEngine, assess, read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet_server.demo.synthetic import NODULES
from mvcnet_server.inference.turns import SharedTurns


class HeldTurn:
    """A turn that is counted, and withheld until the test gives it."""

    def __init__(self):
        self.is_free, self.count = threading.Event(), 0

    def __enter__(self):
        self.count += 1
        self.is_free.wait()

    def __exit__(self, *_):
        pass


class Arriving(list):
    """One request's Regions, which tell when they have been asked for."""

    def __init__(self, region):
        super().__init__([region])
        self.is_read = threading.Event()

    def __getitem__(self, index):
        self.is_read.set()
        return super().__getitem__(index)


@pytest.fixture
def engine():
    return EmbeddedEngine(shipped_repository(), read_manifest(shipped_repository()))


@pytest.fixture(scope="module")
def regions(chest):
    return list(cut_lesions(chest, NODULES[:2], lambda _: 100).regions) * 5


def after_waiting_together(engine, regions):
    engine.turn, turns, futures = HeldTurn(), SharedTurns(engine), []
    with ThreadPoolExecutor(len(regions)) as pool:
        for request in map(Arriving, regions):
            futures.append(pool.submit(turns.assess, request))
            request.is_read.wait()
        engine.turn.is_free.set()
    return futures


def test_sharing_a_turn_changes_no_digit(engine, regions):
    futures = after_waiting_together(engine, regions)
    assert 2 <= engine.turn.count < len(regions) / 2
    for region, future in zip(regions, futures, strict=True):
        (found,), (alone,) = future.result(), assess(engine, [region])
        assert found.measured == alone.measured
        np.testing.assert_equal(found.outputs, alone.outputs)


@pytest.mark.parametrize("place", [0, 1])
def test_a_faulty_request_fails_alone(engine, regions, place):
    regions = regions[:3]
    regions[place] = replace(regions[place], voxels_hu=None)
    futures = after_waiting_together(engine, regions)
    assert [bool(future.exception()) for future in futures] == [n == place for n in range(3)]
