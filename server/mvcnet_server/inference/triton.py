"""The ensemble in a Triton server, over gRPC."""

from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from mvcnet.errors import Code, MvcnetError, missing_extra, refusal
from mvcnet.model import Engine, Manifest, Tensors
from mvcnet.model.graphs import ENSEMBLE, FUSED, joined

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
        self._models: dict[str, str] = {}  # by call; empty until Triton is found ready

    def check_ready(self) -> None:
        try:
            self._models = {call: self._loaded_model(call) for call in self.manifest.calls}
        except self._grpc.InferenceServerException as error:
            raise self._unavailable("does not answer") from error

    def _loaded_model(self, call: str) -> str:
        """A model that shares its Triton with others has its version after its name."""
        for name in (FUSED, ENSEMBLE) if call == ENSEMBLE else (call,):
            for model in (name, f"{name}_{self._version}"):
                if self._client.is_model_ready(model, self._version, client_timeout=_PROBE_SECONDS):
                    return model
        raise self._unavailable(f"has not loaded version {self._version} of the model")

    def _unavailable(self, reason: str) -> MvcnetError:
        self._models = {}
        return refusal(
            Code.ENGINE_UNAVAILABLE, f"Triton {reason}. The gateway recovers once it does."
        )

    def _infer(self, call: str, batches: Iterable[Tensors]) -> list[Tensors]:
        if not self._models:
            self.check_ready()
        model = self._models.get(call, call)
        try:
            pending = [self._start(model, batch) for batch in batches]
            results = [future.result() for future in pending]
        except self._grpc.InferenceServerException as error:
            raise self._unavailable("cannot run the model") from error
        outputs = joined(self.manifest.calls[call], call).outputs
        return [{name: result.as_numpy(name) for name in outputs} for result in results]

    def _start(self, model: str, batch: Tensors) -> Future[Any]:
        future: Future[Any] = Future()
        self._client.async_infer(
            model,
            [
                self._grpc.InferInput(name, rows.shape, "FP32").set_data_from_numpy(rows)
                for name, rows in batch.items()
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
