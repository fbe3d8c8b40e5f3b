"""The checkpoint's parts as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from mvcnet.model.graphs import Graph
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.graphs import compute

# Opset 18 needs only IR 8. The exporter's own defaults are newer, and ONNX Runtime 1.17
# refuses them.
_OPSET, _IR_VERSION = 18, 8


class _Traced(nn.Module):
    def __init__(
        self, weights: nn.Module, function: Callable[[list[Tensor]], list[Tensor]]
    ) -> None:
        super().__init__()
        self.weights, self._function = weights, function

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        return self._function(inputs)


def write_graph(checkpoint: Checkpoint, graph: Graph, path: Path) -> None:
    """Trace one graph of a checkpoint into an ONNX file."""

    def function(inputs: list[Tensor]) -> list[Tensor]:
        return list(
            compute(checkpoint, graph, dict(zip(graph.inputs, inputs, strict=True))).values()
        )

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            _Traced(checkpoint.modules, function).eval(),
            ([torch.ones(2, *shape) for shape in graph.inputs.values()],),
            input_names=list(graph.inputs),
            output_names=list(graph.outputs),
            dynamic_shapes=([{0: "batch"} for _ in graph.inputs],),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version = _IR_VERSION
    # The exporter records stack traces, with the paths of the machine that it ran on.
    body: Any = model.graph
    for part in (
        model,
        body,
        *body.node,
        *body.input,
        *body.output,
        *body.value_info,
        *body.initializer,
    ):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    path.parent.mkdir(parents=True)
    onnx.save(model, path)
