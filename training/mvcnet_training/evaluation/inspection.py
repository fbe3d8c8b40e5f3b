"""Shows a table's points before training, since a wrong frame is otherwise silent."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mvcnet.geometry import ViewSpec, cut_views
from mvcnet.reports.preview import contact_sheet
from mvcnet_training.data.examples import MOST_INSPECTED, Example
from mvcnet_training.fitting.gate import lesion_scores
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.gate import MIN_LESION_SCORE

_MOST_SHOWN = 48
_SHOWN = ViewSpec(names=("axial", "coronal", "sagittal"), pixels=96, field_mm=48)


def inspect_points(examples: Sequence[Example], folder: Path) -> str:
    """Write a contact sheet, and say how many points the shipped model's gate finds empty."""
    order = np.random.default_rng(0).permutation(len(examples))
    sample = [examples[index] for index in order[:MOST_INSPECTED]]
    shipped = load_checkpoint("shipped")
    assert shipped.gate is not None
    spec = shipped.network.blueprint.recipe.views
    empty = lesion_scores(shipped.gate, spec, (e.region for e in sample)) < MIN_LESION_SCORE
    tiles = [
        (
            f"{example.id} {'(no nodule?)' if is_empty else ''}",
            np.hstack(list(cut_views(example.region, _SHOWN))),
        )
        for example, is_empty in zip(sample[:_MOST_SHOWN], empty, strict=False)
    ]
    folder.mkdir(parents=True, exist_ok=True)
    contact_sheet(tiles, columns=4).save(folder / "contact-sheet.png")
    advice = (
        " If these are lung nodules, the frame is probably wrong." if empty.mean() > 0.2 else ""
    )
    return (
        f"{empty.mean():.1%} of {len(sample)} points show no lung nodule.{advice} "
        f"See {folder / 'contact-sheet.png'}"
    )
