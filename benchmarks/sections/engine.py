"""A lesion without its scan: one client, sixteen clients, and the paper's network."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from benchmarks.baselines import NETWORK
from benchmarks.setting import prebuilt, scan_and_lesion
from benchmarks.timing import compare
from mvcnet.model import EmbeddedEngine, assess, read_manifest, shipped_repository
from mvcnet.pipeline import cut_lesions
from mvcnet_client import Client
from mvcnet_client.form import Form, region_files
from mvcnet_export.repository import export
from mvcnet_server.demo.process import running_gateway
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.classifier import Blueprint, MVCNet
from mvcnet_training.recipes.recipe import load_recipe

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
    scan, lesion = scan_and_lesion(folder)
    manifest = read_manifest(shipped_repository())
    regions = cut_lesions(scan, [lesion], manifest.likely_side_mm).regions
    as_region, views = prebuilt(Form({}, regions=region_files(regions))), torch.rand(1, 9, 224, 224)
    with running_gateway(folder) as gateway, Client(gateway.url) as client:
        url = f"{gateway.url}/v1/diagnose"
        held = prebuilt(
            Form(
                {
                    "lesions": [lesion.model_dump(exclude_none=True)],
                    "scan_id": client.hold_scan(scan).id,
                }
            )
        )
        contenders = {
            "paper network, PyTorch": lambda: NETWORK(views),
            "a Region": as_region(url),
            "a held scan": held(url),
        }
        compare("One client, whole request", contenders, rounds=40)

    engine = EmbeddedEngine(shipped_repository(), manifest)
    bare = 16 * calls_a_second([lambda: assess(engine, list(regions) * 16)] * 2)
    print(
        f"The model with its outlining, batches of 16 on two threads: {bare:.0f} lesions a second"
    )
    for workers, lesions in ((1, 1), (2, 1), (2, 16)):
        with running_gateway(folder, workers=workers) as gateway:
            body = prebuilt(Form({}, regions=region_files(list(regions) * lesions)))
            rate = lesions * calls_a_second([body(f"{gateway.url}/v1/diagnose") for _ in range(16)])
        print(
            f"  16 clients, {workers} workers, {lesions} a request: {rate:.0f} ({rate / bare:.0%})"
        )

    # The time does not depend on the weights, so these are untrained.
    network = MVCNet(Blueprint(recipe=load_recipe("paper"), classes=("a", "b"))).eval()
    paper = EmbeddedEngine(
        folder / "paper", export(Checkpoint(network), folder / "paper", [], {})[0]
    )
    contenders = {
        "PyTorch": lambda: NETWORK(views),
        "embedded engine": lambda: paper.classify(views.numpy(), np.ones(1)),
    }
    compare("A paper-recipe model", contenders, rounds=40)
