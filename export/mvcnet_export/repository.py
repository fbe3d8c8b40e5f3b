"""Writes a model repository beside its target, checks it, and only then puts it in place."""

import hashlib
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from tqdm import tqdm

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, cut_views
from mvcnet.model import (
    ENSEMBLE,
    FUSED,
    MANIFEST_FILE,
    WEIGHTS_FILE,
    EmbeddedEngine,
    Graph,
    Manifest,
    Reference,
    ReferenceLesion,
    graphs,
    model_path,
    whole_graph,
)
from mvcnet_export.onnx_graphs import write_graph
from mvcnet_export.triton_configs import ensemble_config, model_config
from mvcnet_training.data.examples import Example
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.gate import MIN_LESION_SCORE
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
    """Returns the manifest, and the largest difference between ONNX Runtime and PyTorch."""
    target = target.resolve()
    manifest = _manifest(checkpoint, figures)
    _check_replaceable(target)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        draft = Path(scratch) / "new"
        for graph in tqdm(graphs(manifest), "Exporting", disable=None, file=sys.stderr):
            _write_model(checkpoint, manifest, graph, draft)
        difference = _check(checkpoint, manifest, draft, examples)
        if fused:
            _write_model(checkpoint, manifest, whole_graph(manifest, FUSED), draft)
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
    ours = (
        "encoder_*",
        "head",
        "gate",
        ENSEMBLE,
        FUSED,
        "reference_*",
        MANIFEST_FILE,
        WEIGHTS_FILE,
    )
    for entry in target.iterdir() if target.exists() else ():
        if not (target / MANIFEST_FILE).exists() or not any(map(entry.match, ours)):
            raise refusal(
                Code.INVALID_SETTINGS,
                f"{target} holds {entry.name!r}, which no export wrote. Name another folder.",
            )


def _manifest(checkpoint: Checkpoint, figures: dict[str, Any]) -> Manifest:
    network = checkpoint.network
    recipe, classes = network.blueprint.recipe, network.blueprint.classes
    hashed = hashlib.sha256(save(checkpoint.modules.state_dict()))
    for part in (
        recipe.views.model_dump_json(),
        recipe.architecture.model_dump_json(),
        repr(classes),
    ):
        hashed.update(part.encode())
    return Manifest(
        name=recipe.name,
        description=recipe.description,
        fingerprint=hashed.hexdigest(),
        version=int(hashed.hexdigest()[:12], 16),
        classes=classes,
        views=recipe.views,
        hu_windows=recipe.architecture.hu_windows,
        embedding_size=network.embedding_size,
        search_vector_size=network.head.narrowing.shape[1],
        applicability=recipe.applicability.model_copy(
            update={"min_lesion_score": MIN_LESION_SCORE if checkpoint.gate else None}
        ),
        figures=figures,
    )


def _write_model(checkpoint: Checkpoint, manifest: Manifest, graph: Graph, draft: Path) -> None:
    write_graph(checkpoint, graph, model_path(draft, manifest, graph.name))
    (draft / graph.name / "config.pbtxt").write_text(model_config(manifest, graph))


@torch.no_grad()
def _check(
    checkpoint: Checkpoint, manifest: Manifest, draft: Path, examples: Sequence[Example]
) -> float:
    spec, rng = manifest.views, np.random.default_rng(0)
    regions = [example.region for example in examples[:_CHECKED_LESIONS]]
    noise = rng.uniform(-1000, 700, (len(spec.names), spec.pixels, spec.pixels))
    views_hu = np.array([noise, *(cut_views(region, spec) for region in regions)], np.float32)
    diameters_mm = np.array([12, *(region.diameter_mm for region in regions)], np.float32)
    found = EmbeddedEngine(draft, manifest).run(views_hu, diameters_mm)
    views, diameters = torch.from_numpy(views_hu), torch.from_numpy(diameters_mm)
    embeddings = checkpoint.network.embed(views)
    verdict = checkpoint.network.head(embeddings, diameters)
    pairs: list[tuple[Array, torch.Tensor]] = [
        (found.embeddings, embeddings),
        (found.probabilities, verdict.probabilities),
        (found.search_vectors, verdict.search_vector),
        (found.view_scores, verdict.view_scores),
        (found.base_scores, verdict.base_scores),
    ]
    if checkpoint.gate:
        pairs.append((np.array(found.lesion_scores), checkpoint.gate(views, diameters)))
    difference = float(np.max([(np.abs(a - b.numpy()) / (1 + np.abs(a))).max() for a, b in pairs]))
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
