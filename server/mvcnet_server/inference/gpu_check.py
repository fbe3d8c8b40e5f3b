"""Compares what the settings would serve with (a GPU, or Triton) against the CPU's numbers."""

from contextlib import closing

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.model import EmbeddedEngine, assess
from mvcnet.pipeline import cut_lesions
from mvcnet.schema import Options
from mvcnet_server.demo.synthetic import NODULES, chest_series
from mvcnet_server.inference.engines import open_engine
from mvcnet_server.library.index import SearchIndex
from mvcnet_server.settings import Settings

_TOLERANCE = 5e-3


def check_against_cpu(settings: Settings) -> str:
    """Run the synthetic chest both ways, and say how far they differ, or refuse."""
    with closing(open_engine(settings)) as engine:
        manifest, repository = engine.manifest, settings.model_repository
        regions = cut_lesions(chest_series(), NODULES, manifest.widest_side_mm).regions
        found = assess(engine, regions)
    expected = assess(EmbeddedEngine(repository, manifest), regions)
    indexes = [
        SearchIndex.with_reference(repository, device) for device in (settings.device, "cpu")
    ]
    vectors = [lesion.outputs["search_vector"] for lesion in expected]
    similarities = [_similarities(index, vectors) for index in indexes]
    lesions = zip(found, expected, strict=True)
    pairs = [(a.outputs[name], b.outputs[name]) for a, b in lesions for name in b.outputs]
    difference = np.max(
        [np.max(np.abs(a - b) / (1 + np.abs(b)), initial=0) for a, b in (*pairs, similarities)]
    )
    verdict = (
        f"{engine.description} and {indexes[0].description} differ from the CPU by {difference:.1e}"
    )
    if not difference <= _TOLERANCE:
        raise refusal(Code.INVALID_SETTINGS, f"{verdict}, which is more than {_TOLERANCE}.")
    return f"{verdict}: they agree."


def _similarities(index: SearchIndex, vectors: list[Array]) -> Array:
    neighbours = [index.similar(vector, bytes(16), Options()) for vector in vectors]
    return np.array([lesion.similarity for similar in neighbours for lesion in similar])
