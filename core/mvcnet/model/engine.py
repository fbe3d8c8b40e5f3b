"""Runs an exported model: what every engine offers, and ONNX Runtime in this process."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region, cut_views
from mvcnet.model.manifest import Manifest
from mvcnet.schema import Abstention

Device = Literal["cpu", "cuda"]
Tensors = Mapping[str, Array]

MAX_BATCH_SIZE = 64
FUSED = "mvcnet_fused"
DIAMETER = "diameter_mm"
LESION_SCORE = "lesion_score"
HEAD_OUTPUTS = ("probabilities", "search_vector", "view_scores", "base_scores")
_THREADED_FROM_PIXELS = 100


@dataclass(frozen=True)
class Graph:
    """One ONNX model of the repository, and its tensors' shapes after the batch axis."""

    name: str
    inputs: Mapping[str, tuple[int, ...]]
    outputs: Mapping[str, tuple[int, ...]]


def graphs(manifest: Manifest) -> list[Graph]:
    """In the order in which they run. A tensor has the same name wherever it appears."""
    names, pixels, classes = manifest.views.names, manifest.views.pixels, len(manifest.classes)
    views = {f"view_{name}": (pixels, pixels) for name in names}
    embeddings = {f"embedding_{name}": (manifest.embedding_size,) for name in names}
    shapes = (classes,), (manifest.search_vector_size,), (len(names), classes), (classes,)
    found = [
        Graph(f"encoder_{name}", dict([view]), dict([embedding]))
        for name, view, embedding in zip(names, views.items(), embeddings.items(), strict=True)
    ]
    found.append(
        Graph("head", {**embeddings, DIAMETER: (1,)}, dict(zip(HEAD_OUTPUTS, shapes, strict=True)))
    )
    if manifest.has_gate:
        found.append(Graph("gate", {**views, DIAMETER: (1,)}, {LESION_SCORE: (1,)}))
    return found


def whole_graph(manifest: Manifest, name: str) -> Graph:
    """All the graphs as one: what the ensemble and the fused model take and give."""
    outputs = {k: shape for graph in graphs(manifest) for k, shape in graph.outputs.items()}
    inputs = {
        k: s for graph in graphs(manifest) for k, s in graph.inputs.items() if k not in outputs
    }
    return Graph(name, inputs, outputs)


def model_path(repository: Path, manifest: Manifest, name: str) -> Path:
    return repository / name / str(manifest.version) / "model.onnx"


@dataclass(frozen=True)
class Outputs:
    """A row for each lesion."""

    embeddings: Array
    probabilities: Array
    search_vectors: Array
    view_scores: Array
    base_scores: Array
    lesion_scores: Sequence[float | None]


class Engine(ABC):
    def __init__(self, manifest: Manifest, description: str) -> None:
        self.manifest = manifest
        self.description = description

    @abstractmethod
    def _infer(self, batches: Iterable[Tensors]) -> list[Tensors]: ...

    def check_ready(self) -> None:  # noqa: B027
        """Raise `engine_unavailable` if a call would fail now."""

    def close(self) -> None:  # noqa: B027
        """Release connections."""

    def run(self, views_hu: Array, diameters_mm: Array) -> Outputs:
        names = self.manifest.views.names
        inputs = {f"view_{name}": views_hu[:, index] for index, name in enumerate(names)}
        inputs[DIAMETER] = diameters_mm[:, None]
        results = self._infer(
            {
                k: np.ascontiguousarray(v[at : at + MAX_BATCH_SIZE], np.float32)
                for k, v in inputs.items()
            }
            for at in range(0, len(views_hu), MAX_BATCH_SIZE)
        )

        def joined(name: str) -> Array:
            return np.concatenate([result[name] for result in results])

        probabilities, search_vectors, view_scores, base_scores = map(joined, HEAD_OUTPUTS)
        return Outputs(
            np.stack([joined(f"embedding_{name}") for name in names], axis=1),
            probabilities,
            search_vectors,
            view_scores,
            base_scores,
            joined(LESION_SCORE)[:, 0].tolist()
            if self.manifest.has_gate
            else [None] * len(views_hu),
        )

    def run_regions(self, regions: Sequence[Region]) -> tuple[Array, Outputs]:
        """The views, and what the model makes of them."""
        views_hu = np.stack([cut_views(region, self.manifest.views) for region in regions])
        return views_hu, self.run(views_hu, np.array([region.diameter_mm for region in regions]))

    def abstentions(self, regions: Sequence[Region], outputs: Outputs) -> list[Abstention | None]:
        return list(map(self.manifest.applicability.judge, regions, outputs.lesion_scores))


class EmbeddedEngine(Engine):
    """It takes the fused model where the repository has one."""

    def __init__(self, repository: Path, manifest: Manifest, device: Device = "cpu") -> None:
        is_fused = model_path(repository, manifest, FUSED).exists()
        super().__init__(manifest, f"ONNX Runtime on {device}" + (", fused" if is_fused else ""))
        steps = [whole_graph(manifest, FUSED)] if is_fused else graphs(manifest)
        # One thread a graph wastes least: callers run side by side, and so do large encoders.
        self._sessions = {
            graph.name: _session(
                model_path(repository, manifest, graph.name), device, int(not is_fused)
            )
            for graph in steps
        }
        self._rounds = [
            [g for g in steps if (g.name == "head") == is_last] for is_last in (False, True)
        ]
        is_large = manifest.views.pixels >= _THREADED_FROM_PIXELS
        self._map: Callable[..., Iterable[Any]] = (
            ThreadPoolExecutor(os.cpu_count()).map if is_large else map
        )

    def _infer(self, batches: Iterable[Tensors]) -> list[Tensors]:
        return list(map(self._run_batch, batches))

    def _run_batch(self, batch: Tensors) -> Tensors:
        def run(graph: Graph) -> Iterable[tuple[str, Array]]:
            inputs = {name: tensors[name] for name in graph.inputs}
            found = self._sessions[graph.name].run(list(graph.outputs), inputs)
            return zip(graph.outputs, found, strict=True)

        tensors = dict(batch)
        for independent in self._rounds:
            for outputs in list(self._map(run, independent)):
                tensors.update(outputs)
        return tensors


def _session(path: Path, device: Device, threads: int) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # in case the caller loaded it before mvcnet
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # An arena would keep the memory of the largest batch ever, once for each session.
    options.enable_cpu_mem_arena = False
    provider, settings = "CPUExecutionProvider", {}
    no_gpu = refusal(
        Code.INVALID_SETTINGS,
        "A GPU was asked for, and ONNX Runtime cannot use one. Install the gpu extra instead of "
        "cpu, and check the driver with nvidia-smi.",
    )
    if device == "cuda":
        provider, settings = "CUDAExecutionProvider", {"use_tf32": "0"}
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu
        onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(
            str(path), options, providers=[(provider, settings)], enable_fallback=False
        )
    except Exception as error:  # ONNX Runtime's errors have no common base
        raise refusal(
            Code.INVALID_MODEL, f"{path} cannot be loaded on {device}: {error}"
        ) from error
    if session.get_providers()[0] != provider:
        raise no_gpu
    return session
