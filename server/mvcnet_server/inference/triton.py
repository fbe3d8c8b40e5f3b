"""The ensemble in a Triton server, over gRPC."""

import re
import shutil
from collections.abc import Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from mvcnet.errors import Code, MvcnetError, missing_extra, refusal
from mvcnet.model import (
    ENSEMBLE,
    FUSED,
    Engine,
    Manifest,
    Tensors,
    graphs,
    model_path,
    read_manifest,
    whole_graph,
)

_PROBE_SECONDS, _CALL_SECONDS = 2.0, 30.0
# gRPC's own back-off would wait up to two minutes before it found Triton again.
_CHANNEL = [
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    ("grpc.enable_http_proxy", 0),
]


class TritonEngine(Engine):
    """It asks only for the model version that follows from its manifest's fingerprint."""

    def __init__(self, address: str, manifest: Manifest) -> None:
        super().__init__(manifest, "Triton")
        try:
            from tritonclient import grpc
        except (ImportError, RuntimeError) as error:
            raise missing_extra(ModuleNotFoundError(name="tritonclient"), "cpu,triton") from error
        self._grpc, self._version = grpc, str(manifest.version)
        self._client = grpc.InferenceServerClient(address, channel_args=_CHANNEL)
        self._name: str | None = None
        self._outputs = list(whole_graph(manifest, ENSEMBLE).outputs)

    def check_ready(self) -> None:
        names = [name + end for name in (FUSED, ENSEMBLE) for end in ("", f"_{self._version}")]
        try:
            for name in names:
                if self._client.is_model_ready(name, self._version, client_timeout=_PROBE_SECONDS):
                    self._name = name
                    return
        except self._grpc.InferenceServerException as error:
            raise self._unavailable("does not answer") from error
        raise self._unavailable(f"has not loaded version {self._version} of the model")

    def _unavailable(self, reason: str) -> MvcnetError:
        self._name = None
        return refusal(
            Code.ENGINE_UNAVAILABLE, f"Triton {reason}. The gateway recovers once it does."
        )

    def _infer(self, batches: Iterable[Tensors]) -> list[Tensors]:
        if self._name is None:
            self.check_ready()
        try:
            pending = [self._start(batch) for batch in batches]
            results = [future.result() for future in pending]
        except self._grpc.InferenceServerException as error:
            raise self._unavailable("cannot run the model") from error
        return [{name: result.as_numpy(name) for name in self._outputs} for result in results]

    def _start(self, batch: Tensors) -> Future[Any]:
        future: Future[Any] = Future()
        self._client.async_infer(
            self._name or ENSEMBLE,
            [
                self._grpc.InferInput(k, v.shape, "FP32").set_data_from_numpy(v)
                for k, v in batch.items()
            ],
            lambda result, error: (
                future.set_exception(error) if error else future.set_result(result)
            ),
            model_version=self._version,
            client_timeout=_CALL_SECONDS,
        )
        return future

    def close(self) -> None:
        self._client.close()


def add_to_triton(repository: Path, triton_repository: Path) -> str:
    """Copy a model beside others, with its version after each name.

    Triton's versions of one name share a config, so they could differ neither in shape nor in the
    versions that an ensemble calls.
    """
    manifest = read_manifest(repository)
    suffix = f"_{manifest.version}"
    fused = [FUSED] if model_path(repository, manifest, FUSED).exists() else []
    for name in (*(graph.name for graph in graphs(manifest)), *fused, ENSEMBLE):
        target = triton_repository / (name + suffix)
        if not (target / "config.pbtxt").exists():
            version = str(manifest.version)
            shutil.copytree(repository / name / version, target / version, dirs_exist_ok=True)
            config = (repository / name / "config.pbtxt").read_text()
            renamed = re.sub(
                r'^(name|\s+model_name): "(\w+)"', rf'\1: "\2{suffix}"', config, flags=re.M
            )
            (target / "config.pbtxt").write_text(renamed)
    return ENSEMBLE + suffix
