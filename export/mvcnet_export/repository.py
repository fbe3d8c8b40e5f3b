"""Writes a model repository beside its target, checks it, and only then puts it in place."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array
from mvcnet.model import (
    EmbeddedEngine,
    Engine,
    Manifest,
    Reference,
    ReferenceLesion,
    assess,
    read_manifest,
)
from mvcnet.model.graphs import DIAMETER, ENSEMBLE, FUSED, Graph, joined
from mvcnet.model.manifest import MANIFEST_FILE, WEIGHTS_FILE
from mvcnet_export.onnx_graphs import write_graph
from mvcnet_export.triton_configs import ensemble_config, model_config
from mvcnet_training.data.examples import Example
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.graphs import TorchEngine, manifest_of
from mvcnet_training.networks.predict import predict

TOLERANCE = 1e-3
_CHECKED_LESIONS = 32


def export(
    checkpoint: Checkpoint,
    target: Path,
    examples: Sequence[Example],
    figures: dict[str, Any],
    fused: bool = False,
) -> tuple[Manifest, float]:
    """Write a model repository; return its manifest, and how far ONNX and PyTorch differ."""
    target = target.resolve()
    manifest = manifest_of(checkpoint, figures)
    _check_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        draft = Path(scratch) / "new"
        for graph in tqdm(manifest.graphs, "Exporting", disable=None, file=sys.stderr):
            _write_model(checkpoint, manifest, graph, draft)
        difference = _check(checkpoint, manifest, draft, examples)
        if fused:
            _write_model(checkpoint, manifest, joined(manifest.calls[ENSEMBLE], FUSED), draft)
            difference = max(difference, _check(checkpoint, manifest, draft, examples))
        (version := draft / ENSEMBLE / str(manifest.version)).mkdir(parents=True)
        (version / "README").write_text(
            "Triton needs this folder; git and wheels drop empty ones.\n"
        )
        (draft / ENSEMBLE / "config.pbtxt").write_text(ensemble_config(manifest))
        _reference(checkpoint, manifest, examples).write(draft)
        checkpoint.save(draft / WEIGHTS_FILE)
        (draft / MANIFEST_FILE).write_text(
            manifest.model_dump_json(indent=1) + "\n", encoding="utf-8"
        )
        if target.exists():
            target.rename(Path(scratch) / "old")
        draft.rename(target)
    return manifest, difference


def read_figures(path: Path) -> dict[str, Any]:
    """The part of an evaluation.json that goes into a manifest."""
    try:
        figures = json.loads(path.read_bytes())
        labelled = figures["label_rules"]["label column"]
    except (ValueError, KeyError, TypeError) as error:
        raise refusal(
            Code.INVALID_SETTINGS, f"{path} is not a file of `mvcnet evaluate`."
        ) from error
    kept = ("seeds", "neighbour_precision", "robustness", "abstention")
    return dict(labelled) | {key: figures[key] for key in kept if key in figures}


def _check_replaceable(target: Path) -> None:
    """Replacing the folder must not take anyone's other files with it."""
    ours = [ENSEMBLE, FUSED, "reference_*", MANIFEST_FILE, WEIGHTS_FILE]
    if (target / MANIFEST_FILE).exists():
        ours += [graph.name for graph in read_manifest(target).graphs]
    for entry in target.iterdir() if target.exists() else ():
        if not (target / MANIFEST_FILE).exists() or not any(map(entry.match, ours)):
            raise refusal(
                Code.INVALID_SETTINGS,
                f"{target} holds {entry.name!r}, which no export wrote. Name another folder.",
            )


def _write_model(checkpoint: Checkpoint, manifest: Manifest, graph: Graph, draft: Path) -> None:
    write_graph(checkpoint, graph, manifest.graph_path(draft, graph.name))
    (draft / graph.name / "config.pbtxt").write_text(model_config(manifest, graph))


def _check(
    checkpoint: Checkpoint, manifest: Manifest, draft: Path, examples: Sequence[Example]
) -> float:
    """Compare every output of every call, on noise and on some of the lesions."""
    rng, regions = np.random.default_rng(0), [e.region for e in examples[:_CHECKED_LESIONS]]
    noise = {
        call: {
            name: rng.uniform(1 if name == DIAMETER else -1000, 700, (2, *shape))
            for name, shape in joined(graphs, call).inputs.items()
        }
        for call, graphs in manifest.calls.items()
    }

    def all_outputs(engine: Engine) -> list[Array]:
        found = [engine.run(call, inputs) for call, inputs in noise.items()]
        found += [dict(lesion.outputs) for lesion in assess(engine, regions)] if regions else []
        return [outputs[name] for outputs in found for name in sorted(outputs)]

    engines = EmbeddedEngine(draft, manifest), TorchEngine(checkpoint)
    pairs = zip(*map(all_outputs, engines), strict=True)
    difference = float(np.max([(np.abs(a - b) / (1 + np.abs(a))).max() for a, b in pairs]))
    if not difference <= TOLERANCE:
        raise refusal(
            Code.INVALID_MODEL,
            f"ONNX Runtime and PyTorch differ by {difference:.2g}, so nothing was replaced.",
        )
    return difference


def _reference(
    checkpoint: Checkpoint, manifest: Manifest, examples: Sequence[Example]
) -> Reference:
    rating = checkpoint.network.blueprint.recipe.rating
    lesions = [
        ReferenceLesion(
            id=example.id,
            patient_key=example.patient,
            scan_hash=example.region.scan_hash.hex(),
            label=example.label,
            diameter_mm=example.region.diameter_mm,
            rating=example.numbers.get(rating.column) if rating else None,
        )
        for example in examples
        if example.label
    ]
    if not lesions:
        return Reference([], np.zeros((0, manifest.search_vector_size), np.float32))
    regions = [example.region for example in examples if example.label]
    return Reference(lesions, predict(checkpoint.network, regions).search_vectors)
