"""What every engine offers: it runs the graphs that a manifest lists."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from mvcnet.geometry import Array
from mvcnet.model.graphs import DIAMETER, ENSEMBLE
from mvcnet.model.manifest import Manifest

type Tensors = Mapping[str, Array]

MAX_BATCH_SIZE = 64


class Engine(ABC):
    """Runs one model, in this process or elsewhere. Threads may share it."""

    def __init__(self, manifest: Manifest, description: str) -> None:
        self.manifest = manifest
        self.description = description
        # Held while lesions are assessed, by an engine that does best with few callers at once.
        self.turn: AbstractContextManager[object] = nullcontext()

    @abstractmethod
    def _infer(self, call: str, batches: Iterable[Tensors]) -> list[Tensors]: ...

    def _batch_size(self, call: str) -> int:
        return MAX_BATCH_SIZE

    def check_ready(self) -> None:  # noqa: B027
        """Raise `engine_unavailable` if a call would fail now."""

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    def run(self, call: str, inputs: Tensors) -> dict[str, Array]:
        """All the outputs of one call's graphs, for any number of rows."""
        rows, size = len(next(iter(inputs.values()))), self._batch_size(call)
        batches = (
            {
                name: np.ascontiguousarray(values[start : start + size], np.float32)
                for name, values in inputs.items()
            }
            for start in range(0, rows, size)
        )
        results = self._infer(call, batches)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def classify(self, views_hu: Array, diameters_mm: Array) -> dict[str, Array]:
        """The ensemble's outputs for lesions x views, with the embeddings as one `embeddings`."""
        names = self.manifest.views.names
        inputs = {f"view_{name}": views_hu[:, index] for index, name in enumerate(names)}
        outputs = self.run(ENSEMBLE, inputs | {DIAMETER: diameters_mm[:, None]})
        embeddings = np.stack([outputs.pop(f"embedding_{name}") for name in names], axis=1)
        return outputs | {"embeddings": embeddings}
