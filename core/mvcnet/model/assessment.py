"""What a model makes of lesions: its outputs, and whether it applies to them at all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mvcnet.geometry import Array, Region, cut_views
from mvcnet.model.engine import MAX_BATCH_SIZE, Engine, Tensors
from mvcnet.model.graphs import LESION_SCORE
from mvcnet.schema import Abstention


@dataclass(frozen=True, eq=False)
class Assessment:
    """One lesion's views and outputs."""

    views_hu: Array
    outputs: Tensors  # by the manifest's names, without the batch axis
    abstention: Abstention | None


def assess_each(engine: Engine, regions: Iterable[Region]) -> Iterator[Assessment]:
    """Assess any number of Regions, a batch at a time."""
    waiting = iter(regions)
    while batch := list(islice(waiting, MAX_BATCH_SIZE)):
        yield from assess(engine, batch)


def assess(engine: Engine, regions: Sequence[Region]) -> list[Assessment]:
    """Run a model on Regions. It raises `region_too_small` if one lacks voxels that it needs."""
    manifest = engine.manifest
    regions = [region.crop(manifest.views.cube_side_mm(region.diameter_mm)) for region in regions]
    views_hu = np.stack([cut_views(region, manifest.views) for region in regions])
    outputs = engine.classify(views_hu, np.array([region.diameter_mm for region in regions]))
    found = []
    for row, region in enumerate(regions):
        own = {name: values[row] for name, values in outputs.items()}
        score = own[LESION_SCORE].item() if LESION_SCORE in own else None
        found.append(Assessment(views_hu[row], own, manifest.applicability.judge(region, score)))
    return found
