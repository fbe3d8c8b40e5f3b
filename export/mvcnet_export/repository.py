"""Writes a model repository beside its target, checks it, and only then puts it in place."""

import sys
from collections.abc import Sequence
from dataclasses import replace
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
    assess_each,
    read_manifest,
)
from mvcnet.model.graphs import DIAMETER, ENSEMBLE, FUSED, Graph, joined
from mvcnet.model.manifest import MANIFEST_FILE, WEIGHTS_FILE
from mvcnet.model.outlining import find_outlines
from mvcnet.model.reference import write_pictures
from mvcnet.reports.preview import small_picture
from mvcnet.saving import Output
from mvcnet_export.onnx_graphs import write_graph
from mvcnet_export.triton_configs import ensemble_config, model_config
from mvcnet_training.data.examples import Example
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.graphs import TorchEngine, manifest_of

TOLERANCE = 1e-3
_CHECKED_LESIONS = 32


def export(
    checkpoint: Checkpoint,
    target: Path,
    examples: Sequence[Example],
    figures: dict[str, Any],
    fused: bool = False,
    with_pictures: bool = False,
    overwrite: bool = False,
) -> tuple[Manifest, float]:
    """Write a model repository; return its manifest, and how far ONNX and PyTorch differ."""
    manifest = manifest_of(checkpoint, figures)
    _check_replaceable(target)
    with Output(target, "export", overwrite).folder() as draft:
        for graph in tqdm(manifest.graphs, "Exporting", disable=None, file=sys.stderr):
            _write_model(checkpoint, manifest, graph, draft)
        difference = _check(checkpoint, manifest, draft, examples)
        if fused:
            _write_model(checkpoint, manifest, joined(manifest.calls[ENSEMBLE], FUSED), draft)
            difference = max(difference, _check(checkpoint, manifest, draft, examples))
        version = draft / ENSEMBLE / str(manifest.version)
        version.mkdir(parents=True)
        (version / "README").write_text(
            "Triton needs this folder; git and wheels drop empty ones.\n"
        )
        (draft / ENSEMBLE / "config.pbtxt").write_text(ensemble_config(manifest))
        _write_reference(checkpoint, examples, draft, with_pictures)
        (draft / WEIGHTS_FILE).write_bytes(_without_patients(checkpoint).to_bytes())
        (draft / MANIFEST_FILE).write_text(
            manifest.model_dump_json(indent=1) + "\n", encoding="utf-8"
        )
    return manifest, difference


def _without_patients(checkpoint: Checkpoint) -> Checkpoint:
    """An export is passed on, and the hash of a short id gives the id away."""
    if checkpoint.provenance is None:
        return checkpoint
    return replace(checkpoint, provenance=checkpoint.provenance.model_copy(update={"patients": ()}))


def _check_replaceable(target: Path) -> None:
    """Even when told to overwrite, replacing the folder must not take other files with it."""
    ours = [ENSEMBLE, FUSED, ".partial-*", "reference_*", MANIFEST_FILE, WEIGHTS_FILE]
    if (target / MANIFEST_FILE).exists():
        ours += [graph.name for graph in read_manifest(target).graphs]
    for entry in target.iterdir() if target.is_dir() else ():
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
    rng, regions = (
        np.random.default_rng(0),
        [e.as_whole_scan() for e in examples[:_CHECKED_LESIONS]],
    )
    noise = {
        call: {
            name: rng.uniform(1 if name == DIAMETER else -1000, 700, (2, *shape))
            for name, shape in joined(graphs, call).inputs.items()
        }
        for call, graphs in manifest.calls.items()
    }

    def all_outputs(engine: Engine) -> list[Array]:
        found = [engine.run(call, inputs) for call, inputs in noise.items()]
        found += [dict(lesion.outputs) for lesion in assess_each(engine, regions)]
        if manifest.outliner and regions:
            found += [
                dict(sighting.outputs) for sighting in find_outlines(engine, regions) if sighting
            ]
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


def _write_reference(
    checkpoint: Checkpoint, examples: Sequence[Example], draft: Path, with_pictures: bool
) -> None:
    """The lesions that have a label or a rating, with the vectors that serving would give them."""
    rating, engine = checkpoint.network.blueprint.recipe.rating, TorchEngine(checkpoint)
    column = rating.column if rating else ""
    examples = [example for example in examples if example.label or column in example.numbers]
    found = assess_each(engine, (example.as_whole_scan() for example in examples))
    lesions, pictures = [], []
    vectors = np.zeros((len(examples), engine.manifest.search_vector_size), np.float32)
    for row, (example, one) in enumerate(zip(examples, found, strict=True)):
        vectors[row] = one.outputs["search_vector"]
        lesions.append(
            ReferenceLesion(
                id=example.id,
                patient_key=example.patient,
                scan_hash=example.region.scan_hash.hex(),
                label=example.label,
                diameter_mm=example.region.diameter_mm or one.region.known_diameter_mm,
                rating=example.numbers.get(column),
            )
        )
        if with_pictures:
            pictures.append(small_picture(one.region))
    Reference(lesions, vectors).write(draft)
    if with_pictures:
        write_pictures(draft, pictures)
