"""A lesion without its scan: what a request adds to the model, and sixteen clients."""

import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from benchmarks.setting import prebuilt, scan_and_lesions
from mvcnet.geometry import Region
from mvcnet.model import EmbeddedEngine, Engine, assess, read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet_client.form import Form, region_files
from mvcnet_server.demo.process import running_gateway

_SECONDS = 5


def calls_a_second(callers: list[Callable[[], object]]) -> float:
    def keep_calling(call: Callable[[], object]) -> int:
        calls = 0
        while time.perf_counter() < started + _SECONDS:
            call()
            calls += 1
        return calls

    started = time.perf_counter()
    with ThreadPoolExecutor(len(callers)) as pool:
        return sum(pool.map(keep_calling, callers)) / (time.perf_counter() - started)


def run(folder: Path) -> None:
    scan, lesions = scan_and_lesions(folder)
    engine = EmbeddedEngine(shipped_repository(), read_manifest(shipped_repository()))
    for lesion in lesions:
        print(f"A lesion of {lesion.diameter_mm:g} mm")
        regions = list(cut_lesions(scan, [lesion], engine.manifest.likely_side_mm).regions)
        _one_client(folder, regions)
        _sixteen_clients(folder, engine, regions)


def _one_client(folder: Path, regions: list[Region], requests: int = 300) -> None:
    def model_seconds() -> float:
        metrics = httpx.get(f"{gateway.url}/metrics").text
        return float(re.search(r'_sum\{stage="model"\} (\S+)', metrics)[1])

    with running_gateway(folder) as gateway:
        post = prebuilt(Form({}, regions=region_files(regions)))(f"{gateway.url}/v1/diagnose")
        post()
        before, started = model_seconds(), time.perf_counter()
        for _ in range(requests):
            post()
        whole_ms = 1000 * (time.perf_counter() - started) / requests
        model_ms = 1000 * (model_seconds() - before) / requests
    print(f"  One client: {whole_ms:.1f} ms, of which {whole_ms - model_ms:.1f} beyond the model")


def _sixteen_clients(folder: Path, engine: Engine, regions: list[Region]) -> None:
    bare = 16 * calls_a_second([lambda: assess(engine, regions * 16)] * 2)
    print(f"  The model alone, batches of 16 on two threads: {bare:.0f} lesions a second")
    for settings, count in (({}, 1), ({"workers": 2}, 1), ({"workers": 2}, 16)):
        with running_gateway(folder, **settings) as gateway:
            body = prebuilt(Form({}, regions=region_files(regions * count)))
            rate = count * calls_a_second([body(f"{gateway.url}/v1/diagnose") for _ in range(16)])
        workers = settings.get("workers", 1)
        print(f"  16 clients, {workers} workers, {count} a request: {rate:.0f} ({rate / bare:.0%})")
