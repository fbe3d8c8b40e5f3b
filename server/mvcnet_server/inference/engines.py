"""Chooses where the model runs."""

from mvcnet.model import EmbeddedEngine, Engine, read_manifest
from mvcnet_server.settings import Settings


def open_engine(settings: Settings) -> Engine:
    """Load the model into this process, or connect to the Triton of the settings."""
    manifest = read_manifest(settings.model_repository)
    if settings.triton is None:
        return EmbeddedEngine(settings.model_repository, manifest, settings.device)
    from mvcnet_server.inference.triton import TritonEngine

    return TritonEngine(settings.triton, manifest)
