"""The engine that runs ONNX Runtime in this process."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Literal

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.model.engine import Engine, Tensors
from mvcnet.model.graphs import ENSEMBLE, FUSED, OUTLINER, Graph, in_rounds, joined
from mvcnet.model.manifest import Manifest

Device = Literal["cpu", "cuda"]

_THREADED_FROM_PIXELS = 100


class EmbeddedEngine(Engine):
    """Runs a repository's graphs, or its fused model where it has one."""

    def __init__(self, repository: Path, manifest: Manifest, device: Device = "cpu") -> None:
        is_fused = manifest.graph_path(repository, FUSED).exists()
        super().__init__(manifest, f"ONNX Runtime on {device}" + (", fused" if is_fused else ""))
        self._device = device
        if device == "cpu":  # more callers than cores only evict each other from the caches
            self.turn = threading.Semaphore(os.process_cpu_count() or 1)
        calls = manifest.calls
        if is_fused:
            calls[ENSEMBLE] = [joined(calls[ENSEMBLE], FUSED)]
        self._rounds = {call: in_rounds(graphs) for call, graphs in calls.items()}
        # One thread a graph wastes least: callers run side by side, and so do large encoders.
        self._sessions = {
            graph.name: _session(
                manifest.graph_path(repository, graph.name), device, int(graph.name != FUSED)
            )
            for graphs in calls.values()
            for graph in graphs
        }
        self._has_large_encoders = manifest.views.pixels >= _THREADED_FROM_PIXELS

    def _batch_size(self, call: str) -> int:
        # One field's maps fit a processor's cache. A batch's do not, and are slower.
        return 1 if call == OUTLINER and self._device == "cpu" else super()._batch_size(call)

    def _infer(self, call: str, batches: Iterable[Tensors]) -> list[Tensors]:
        return _each(partial(self._run_batch, call), list(batches), in_threads=call == OUTLINER)

    def _run_batch(self, call: str, batch: Tensors) -> Tensors:
        def run(graph: Graph) -> Iterable[tuple[str, Array]]:
            inputs = {name: tensors[name] for name in graph.inputs}
            found = self._sessions[graph.name].run(list(graph.outputs), inputs)
            return zip(graph.outputs, found, strict=True)

        tensors = dict(batch)
        for independent in self._rounds[call]:
            for outputs in _each(run, independent, in_threads=self._has_large_encoders):
                tensors.update(outputs)
        return {name: values for name, values in tensors.items() if name not in batch}


def _each[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], in_threads: bool
) -> list[Result]:
    if not in_threads or len(items) == 1:
        return list(map(function, items))
    # A pool that outlived the call would hang in a process that the caller forks.
    with ThreadPoolExecutor(os.process_cpu_count()) as threads:
        return list(threads.map(function, items))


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
