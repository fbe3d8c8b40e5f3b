"""Takes a manifest's figures from an evaluation, if that is an evaluation of the model."""

import json
from pathlib import Path
from typing import Any

from mvcnet.errors import Code, refusal
from mvcnet_training.networks.checkpoint import Checkpoint
from mvcnet_training.networks.graphs import fingerprint_of

_KEPT = (
    "positive_class",
    "seeds",
    "neighbour_precision",
    "neighbour_gap",
    "robustness",
    "abstention",
    "attributes",
    "agreement_with_readers",
    "diagnoses",
)


def read_figures(path: Path, checkpoint: Checkpoint) -> dict[str, Any]:
    """The part of an evaluation.json that goes into this checkpoint's manifest."""
    try:
        figures = json.loads(path.read_bytes())
        labelled = dict(figures["label_rules"]["label column"])
        mismatch = _mismatch(figures, checkpoint)
    except (ValueError, KeyError, TypeError) as error:
        raise refusal(
            Code.INVALID_SETTINGS, f"{path} is not a file of `mvcnet evaluate`."
        ) from error
    if mismatch:
        raise refusal(
            Code.INVALID_SETTINGS,
            f"{path} {mismatch}, so its figures cannot stand for this model. Run `mvcnet train` "
            "and `mvcnet evaluate` with the same table and options and without --keep-seen, or "
            "leave out --evaluation.",
        )
    return labelled | {key: figures[key] for key in _KEPT if key in figures}


def _mismatch(figures: dict[str, Any], checkpoint: Checkpoint) -> str | None:
    blueprint, record = checkpoint.network.blueprint, checkpoint.provenance
    if "overlap" in figures and figures["overlap"]["scored"]:
        return "scores patients who were trained on (--keep-seen)"
    if "exported_model" in figures:
        if figures["exported_model"] != fingerprint_of(checkpoint):
            return "scores another model"
        return None if "overlap" in figures else "may score patients who were trained on"
    if record is None and "origin" not in figures:  # such files tell only a name and the classes
        if figures["recipe"] != blueprint.recipe.name:
            return "is of another recipe"
        return None if set(figures["classes"]) == set(blueprint.classes) else "is of another table"
    if record is None or "origin" not in figures:
        return "and the checkpoint do not both record their recipe and table"
    if figures["origin"]["recipe"] != record.origin.recipe:
        return "is of another recipe, initial model or choice of outliner"
    if figures["origin"]["table"] != record.origin.table:
        return "is of other lesions, labels or background scans"
    return None
