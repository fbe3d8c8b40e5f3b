"""Triton's config.pbtxt for each graph, and for the ensemble that joins them."""

from collections.abc import Mapping

from mvcnet.model import MAX_BATCH_SIZE, Manifest
from mvcnet.model.graphs import ENSEMBLE, Graph, joined

# The backend reads both settings only for a GPU. TF32 is off, as in the embedded engine, so that a
# GPU gives the CPU's numbers. The search for convolution algorithms (1 is cuDNN's heuristic) must
# stand among the model's own parameters: where a model has any, as ours has its fingerprint, the
# backend overwrites the accelerator's value with the exhaustive search.
_GPU_SETTINGS = """\
parameters { key: "cudnn_conv_algo_search" value { string_value: "1" } }
optimization { execution_accelerators {
  gpu_execution_accelerator { name: "cuda" parameters { key: "use_tf32" value: "0" } }
} }
"""
# A GPU prepares each batch size when it first meets it. One lesion is the usual request, a full
# batch takes the most memory, and a lesion's heat maps take 100 rows of the ensemble.
_BATCH_SIZES = (1, MAX_BATCH_SIZE)
_HEAT_MAP_REMAINDER = 100 % MAX_BATCH_SIZE


def model_config(manifest: Manifest, graph: Graph) -> str:
    """The config of one ONNX graph."""
    sizes = (*_BATCH_SIZES, _HEAT_MAP_REMAINDER) if graph.call == ENSEMBLE else _BATCH_SIZES
    return (
        _common(manifest, graph, 'backend: "onnxruntime"')
        + _GPU_SETTINGS
        + "dynamic_batching { }\n"
        + "# With no kind, Triton takes a GPU where there is one.\n"
        + "instance_group { count: 1 }\n"
        + "".join(_warm_up(graph, size) for size in sorted(sizes))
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


def _warm_up(graph: Graph, batch_size: int) -> str:
    # The head takes the diameter's logarithm, but warm-up discards the result, so zeros will do.
    inputs = "".join(
        f'  inputs {{ key: "{name}" '
        f"value {{ data_type: TYPE_FP32 dims: {list(shape)} zero_data: true }} }}\n"
        for name, shape in graph.inputs.items()
    )
    name = f"zeros_{batch_size}"
    return f'model_warmup {{\n  name: "{name}"\n  batch_size: {batch_size}\n{inputs}}}\n'


def _tensors(direction: str, shapes: Mapping[str, tuple[int, ...]]) -> str:
    return "".join(
        f'{direction} {{ name: "{name}" data_type: TYPE_FP32 dims: {list(shape)} }}\n'
        for name, shape in shapes.items()
    )
