"""A checkpoint as the graphs of a manifest. Evaluation runs them, and the exporter traces them."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from mvcnet.model import Engine, Manifest, Tensors
from mvcnet.model.graphs import (
    DIAMETER,
    ENSEMBLE,
    FIELD,
    LESION_SCORE,
    OUTLINER,
    SHARES,
    VALUE_SCORE,
    Graph,
    Shapes,
)
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.gate import MIN_LESION_SCORE
from mvcnet_training.networks.outliner import MIN_OUTLINER_SCORE, OUTLINER_SPEC
from mvcnet_training.networks.value_check import MIN_VALUE_SCORE

type Named = Mapping[str, Tensor]


@dataclass(frozen=True)
class _Part:
    name: str
    inputs: Shapes
    compute: Callable[[Named], Named]
    call: str = ENSEMBLE


def _parts(checkpoint: Checkpoint) -> list[_Part]:
    """In the order in which they run. Whatever a part returns is an output of the model."""
    network, gate = checkpoint.network, checkpoint.gate
    spec = network.blueprint.recipe.views
    views: Shapes = {f"view_{name}": (spec.pixels, spec.pixels) for name in spec.names}
    embeddings: Shapes = {f"embedding_{name}": (network.embedding_size,) for name in spec.names}

    def encoder(index: int, name: str) -> _Part:
        view, read = f"view_{name}", network.encoders[index]
        return _Part(
            f"encoder_{name}", {view: views[view]}, lambda t: {f"embedding_{name}": read(t[view])}
        )

    def head(tensors: Named) -> Named:
        stacked = torch.stack([tensors[name] for name in embeddings], 1)
        verdict = network.head(stacked, tensors[DIAMETER][:, 0])._asdict()
        return {name: values for name, values in verdict.items() if values.shape[1]}

    def outlined(tensors: Named) -> Named:
        assert checkpoint.outliner is not None and checkpoint.value_check is not None
        shares, score = checkpoint.outliner(tensors[FIELD])
        value_score = checkpoint.value_check(tensors[FIELD])
        return {SHARES: shares, LESION_SCORE: score[:, None], VALUE_SCORE: value_score[:, None]}

    def gated(tensors: Named) -> Named:
        assert gate is not None
        stacked = torch.stack([tensors[name] for name in views], 1)
        return {LESION_SCORE: gate(stacked, tensors[DIAMETER][:, 0])[:, None]}

    parts = [encoder(index, name) for index, name in enumerate(spec.names)]
    parts.append(_Part("head", embeddings | {DIAMETER: (1,)}, head))
    if gate:
        parts.append(_Part("gate", views | {DIAMETER: (1,)}, gated))
    if checkpoint.outliner:
        parts.insert(0, _Part(OUTLINER, {FIELD: (OUTLINER_SPEC.voxels,) * 3}, outlined, OUTLINER))
    return parts


def compute(checkpoint: Checkpoint, graph: Graph, inputs: Named) -> dict[str, Tensor]:
    """The outputs of one graph, or of several that were joined, in PyTorch."""
    tensors = dict(inputs)
    for part in _parts(checkpoint):
        if part.name == graph.name or (part.call == graph.call and graph.name.startswith(ENSEMBLE)):
            tensors |= part.compute(tensors)
    return {name: tensors[name] for name in graph.outputs}


def fingerprint_of(checkpoint: Checkpoint) -> str:
    """Hash the weights and all that shapes their input."""
    blueprint = checkpoint.network.blueprint
    hashed = hashlib.sha256(save(checkpoint.modules.state_dict()))
    for text in (
        blueprint.recipe.views.model_dump_json(),
        # The head's shape shows this key, and models from before it keep their fingerprints.
        blueprint.recipe.architecture.model_dump_json(exclude={"uses_core_hu"}),
        repr(blueprint.classes),
    ):
        hashed.update(text.encode())
    return hashed.hexdigest()


@torch.no_grad()
def manifest_of(checkpoint: Checkpoint, figures: dict[str, Any]) -> Manifest:
    """Describe a checkpoint as its export will."""
    network = checkpoint.network
    recipe, classes = network.blueprint.recipe, network.blueprint.classes
    checkpoint.modules.eval()
    fingerprint = fingerprint_of(checkpoint)
    graphs, device = [], network.head.bias.device
    for part in _parts(checkpoint):
        ones = {name: torch.ones(1, *shape, device=device) for name, shape in part.inputs.items()}
        outputs = {name: tuple(found.shape[1:]) for name, found in part.compute(ones).items()}
        graphs.append(Graph(name=part.name, inputs=part.inputs, outputs=outputs, call=part.call))
    least_scores = {"min_lesion_score": MIN_LESION_SCORE if checkpoint.gate else None}
    if checkpoint.outliner:
        least_scores = {"min_lesion_score": MIN_OUTLINER_SCORE, "min_value_score": MIN_VALUE_SCORE}
    return Manifest(
        name=recipe.name,
        description=recipe.description,
        finding=recipe.finding,
        finding_site=recipe.finding_site,
        fingerprint=fingerprint,
        version=int(fingerprint[:12], 16),
        classes=classes,
        views=recipe.views,
        hu_windows=recipe.architecture.hu_windows,
        embedding_size=network.embedding_size,
        search_vector_size=network.head.narrowing.shape[1],
        outliner=OUTLINER_SPEC if checkpoint.outliner else None,
        attributes=tuple(network.blueprint.attributes.values()),
        graphs=tuple(graphs),
        applicability=recipe.applicability.model_copy(update=least_scores),
        figures=figures,
    )


class TorchEngine(Engine):
    """Runs a checkpoint as the gateway runs its export."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(manifest_of(checkpoint, {}), "PyTorch")
        self._parts, self._device = _parts(checkpoint), checkpoint.network.head.bias.device

    def _batch_size(self, call: str) -> int:
        # The maps of more fields outgrow a processor's cache, and take longer for each.
        return 8 if call == OUTLINER and self._device.type == "cpu" else super()._batch_size(call)

    @torch.no_grad()
    def _infer(self, call: str, batches: Iterable[Tensors]) -> list[Tensors]:
        results: list[Tensors] = []
        for batch in batches:
            tensors = {
                name: torch.from_numpy(rows).to(self._device) for name, rows in batch.items()
            }
            for part in self._parts:
                if part.call == call:
                    tensors |= part.compute(tensors)
            results.append({k: v.cpu().numpy() for k, v in tensors.items() if k not in batch})
        return results
