"""Chooses where the model runs."""

import os
import threading

from mvcnet.model import EmbeddedEngine, Engine, read_manifest
from mvcnet_server.settings import Settings


def open_engine(settings: Settings) -> Engine:
    """Load the model into this process, or connect to the Triton of the settings."""
    manifest = read_manifest(settings.model_repository)
    if settings.triton is None:
        engine = EmbeddedEngine(settings.model_repository, manifest, settings.device)
        if settings.device == "cpu":  # the workers share the cores
            engine.turn = threading.Semaphore(
                max(1, (os.process_cpu_count() or 1) // settings.workers)
            )
        return engine
    from mvcnet_server.inference.triton import TritonEngine

    return TritonEngine(settings.triton, manifest)
