"""Shows a table's points before training, since a wrong frame is otherwise silent."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mvcnet.geometry import Array, Region, ViewSpec, cut_views
from mvcnet.model import assess_each
from mvcnet.reports.preview import contact_sheet, png
from mvcnet.saving import Output
from mvcnet_training.data.examples import MOST_INSPECTED, Example
from mvcnet_training.networks.checkpoint import load_checkpoint
from mvcnet_training.networks.graphs import TorchEngine

SHEET_FILE = "contact-sheet.png"
_MOST_SHOWN = 48
_SHOWN = ViewSpec(names=("axial", "coronal", "sagittal"), pixels=96, field_mm=48)


def three_views(region: Region) -> Array:
    """The axial, coronal and sagittal views side by side, in HU."""
    return np.hstack(list(cut_views(region, _SHOWN)))


def inspect_points(examples: Sequence[Example], sheet: Output) -> str:
    """Write a contact sheet, and say how many points the shipped model finds empty."""
    order = np.random.default_rng(0).permutation(len(examples)).tolist()
    sample = [examples[index] for index in order[:MOST_INSPECTED]]
    engine = TorchEngine(load_checkpoint("shipped"))
    found = assess_each(engine, (replace(e.as_whole_scan(), diameter_mm=None) for e in sample))
    empty = np.array([bool(one.abstention and one.abstention.code == "no_lesion") for one in found])
    tiles = [
        (
            f"{example.id} {'(no nodule?)' if is_empty else ''}",
            three_views(example.region),
        )
        for example, is_empty in zip(sample[:_MOST_SHOWN], empty, strict=False)
    ]
    sheet.write_bytes(png(contact_sheet(tiles, columns=4)))
    advice = (
        " If these are lung nodules, the frame is probably wrong." if empty.mean() > 0.2 else ""
    )
    return (
        f"{empty.mean():.1%} of {len(sample)} points show no lung nodule.{advice} See {sheet.path}"
    )
