"""Triton's config.pbtxt for each graph, and for the ensemble that joins them."""

from collections.abc import Mapping

from mvcnet.model import MAX_BATCH_SIZE, Manifest
from mvcnet.model.graphs import ENSEMBLE, Graph, joined


def model_config(manifest: Manifest, graph: Graph) -> str:
    """The config of one ONNX graph."""
    # The head takes the diameter's logarithm, and warm-up discards the result, so zeros will do.
    warm_up = "".join(
        f'  inputs {{ key: "{name}" '
        f"value {{ data_type: TYPE_FP32 dims: {list(shape)} zero_data: true }} }}\n"
        for name, shape in graph.inputs.items()
    )
    return (
        _common(manifest, graph, 'backend: "onnxruntime"')
        + "dynamic_batching { }\n"
        + "# With no kind, Triton takes a GPU where there is one.\n"
        + "instance_group { count: 1 }\n"
        + f'model_warmup {{\n  name: "zeros"\n  batch_size: 1\n{warm_up}}}\n'
    )


def ensemble_config(manifest: Manifest) -> str:
    """The config that joins the encoders and the head."""
    graphs = manifest.calls[ENSEMBLE]
    steps = "".join(
        f'  step {{\n    model_name: "{graph.name}"\n    model_version: {manifest.version}\n'
        + "".join(f'    input_map {{ key: "{k}" value: "{k}" }}\n' for k in graph.inputs)
        + "".join(f'    output_map {{ key: "{k}" value: "{k}" }}\n' for k in graph.outputs)
        + "  }\n"
        for graph in graphs
    )
    head = _common(manifest, joined(graphs, ENSEMBLE), 'platform: "ensemble"')
    return f"{head}ensemble_scheduling {{\n{steps}}}\n"


def _common(manifest: Manifest, graph: Graph, kind: str) -> str:
    return (
        f'name: "{graph.name}"\n{kind}\nmax_batch_size: {MAX_BATCH_SIZE}\n'
        + _tensors("input", graph.inputs)
        + _tensors("output", graph.outputs)
        + 'parameters { key: "fingerprint" '
        + f'value {{ string_value: "{manifest.fingerprint}" }} }}\n'
    )


def _tensors(direction: str, shapes: Mapping[str, tuple[int, ...]]) -> str:
    return "".join(
        f'{direction} {{ name: "{name}" data_type: TYPE_FP32 dims: {list(shape)} }}\n'
        for name, shape in shapes.items()
    )
