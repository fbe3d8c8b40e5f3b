"""What a model makes of lesions: their outlines, its outputs, and whether it applies at all."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from mvcnet.errors import Code
from mvcnet.geometry import Array, Region, cut_views
from mvcnet.model.applicability import size_mismatch
from mvcnet.model.engine import MAX_BATCH_SIZE, Engine, Tensors
from mvcnet.model.graphs import LESION_SCORE, VALUE_SCORE
from mvcnet.model.manifest import Manifest
from mvcnet.model.outline import Outline
from mvcnet.model.outlining import Sighting, find_outlines, is_enough
from mvcnet.schema import Abstention, Measurements

# Where nothing was outlined and no diameter given, the views are still embedded, at this size.
_PLACEHOLDER_DIAMETER_MM = 10.0


@dataclass(frozen=True, eq=False)
class Subject:
    """What the classifier is shown for one point."""

    region: Region  # centred on the outline and with its diameter, where there is one
    outline: Outline | None  # only of a whole lesion under the point
    abstention: Abstention | None

    @property
    def size_mm(self) -> float:
        """The diameter, or the outline's length from head to foot if that is more."""
        return self.outline.size_mm if self.outline else self.region.known_diameter_mm


@dataclass(frozen=True, eq=False)
class Assessment(Subject):
    """One lesion's outline, views and outputs."""

    views_hu: Array
    outputs: Tensors  # by the manifest's names, without the batch axis

    @property
    def measured(self) -> Measurements | None:
        """The outline's measurements, if there is an outline."""
        return self.outline.measured if self.outline else None

    def attributes(self, manifest: Manifest) -> dict[str, float] | None:
        """The side outputs by name, unless the model abstains or has none."""
        if self.abstention or not manifest.attributes:
            return None
        pairs = zip(manifest.attributes, self.outputs["attributes"].tolist(), strict=True)
        return {scale.name: round(value, 2) for scale, value in pairs}


def assess_each(engine: Engine, regions: Iterable[Region]) -> Iterator[Assessment]:
    """Assess any number of Regions, a batch at a time."""
    for batch in batched(regions, MAX_BATCH_SIZE, strict=False):
        with engine.turn:
            found = assess(engine, batch)
        yield from found


def assess(engine: Engine, regions: Sequence[Region]) -> list[Assessment]:
    """Run a model on Regions. It abstains with `region_too_small` where one lacks voxels."""
    manifest, subjects = engine.manifest, find_subjects(engine, regions)
    shown = [subject.region for subject in subjects]
    views_hu = np.stack([cut_views(region, manifest.views) for region in shown])
    outputs = engine.classify(views_hu, np.array([region.known_diameter_mm for region in shown]))
    found, rules = [], manifest.applicability
    for row, subject in enumerate(subjects):
        own = {name: values[row] for name, values in outputs.items()}
        score = own[LESION_SCORE].item() if LESION_SCORE in own else None
        label = manifest.classes[own["probabilities"].argmax()]
        abstention = (
            subject.abstention
            or rules.of_lesion_score(score)
            or rules.of_label(label, subject.size_mm)
        )
        found.append(Assessment(subject.region, subject.outline, abstention, views_hu[row], own))
    return found


def find_subjects(engine: Engine, regions: Sequence[Region]) -> list[Subject]:
    """Outline the lesion under each point, or take the caller's word if the model cannot."""
    manifest = engine.manifest
    if manifest.outliner is None:
        return [_as_given(manifest, region) for region in regions]
    regions = [region.at_most(manifest.outliner.region_mm) for region in regions]
    pairs = zip(regions, find_outlines(engine, regions), strict=True)
    return [_outlined(manifest, region, sighting) for region, sighting in pairs]


def _as_given(manifest: Manifest, region: Region) -> Subject:
    rules, side_mm = manifest.applicability, manifest.views.cube_side_mm(region.known_diameter_mm)
    if not region.covers(side_mm):
        return _too_small(manifest, region)
    shown = region.at_most(side_mm)
    return Subject(shown, None, rules.of_diameter(shown.diameter_mm) or rules.of_spacing(shown))


def _too_small(manifest: Manifest, region: Region) -> Subject:
    abstention = Abstention(
        code=Code.REGION_TOO_SMALL.value,
        message="The model needs more around this lesion than the region holds. Cut a cube of "
        f"{manifest.widest_side_mm(region.diameter_mm):g} mm.",
    )
    return Subject(_with_a_diameter(region), None, abstention)


def _with_a_diameter(region: Region) -> Region:
    return replace(region, diameter_mm=region.diameter_mm or _PLACEHOLDER_DIAMETER_MM)


def _outlined(manifest: Manifest, region: Region, sighting: Sighting | None) -> Subject:
    if sighting is None:
        return _too_small(manifest, region)
    rules, outline, given_mm = manifest.applicability, sighting.outline, region.diameter_mm
    unmeasurable = (
        rules.of_spacing(region)
        or rules.of_lesion_score(sighting.lesion_score)
        or rules.of_value_score(sighting.outputs[VALUE_SCORE].item())
        or rules.of_outline(region, outline)
    )
    if unmeasurable or outline is None:
        shown = _with_a_diameter(region)
        subject = Subject(shown, None, rules.of_diameter(given_mm) or unmeasurable)
    else:
        measured_mm = outline.measured.diameter_mm
        abstention = (
            rules.of_diameter(given_mm)
            or rules.of_diameter(measured_mm, "measures")
            or rules.of_diameter(outline.size_mm, "spans")
            or size_mismatch(given_mm, measured_mm)
        )
        shown = replace(region, center_lps_mm=outline.center_lps_mm, diameter_mm=measured_mm)
        subject = Subject(shown, outline, abstention)
    assert manifest.outliner is not None
    side_mm = manifest.views.cube_side_mm(shown.diameter_mm)
    if is_enough(region, manifest.outliner, side_mm, shown.center_lps_mm):
        return subject
    return _too_small(manifest, region)


def needs_more(abstention: Abstention | None) -> bool:
    """Whether the model abstained only because its Region was cut too small."""
    return abstention is not None and abstention.code == Code.REGION_TOO_SMALL.value
