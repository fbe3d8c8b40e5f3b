"""Finds the lesion under a point, by moving the outliner's field until it is centred on it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mvcnet.geometry import Array, Grid, Point, Region, as_point, interpolate_lattice
from mvcnet.model.engine import Engine, Tensors
from mvcnet.model.graphs import FIELD, LESION_SCORE, OUTLINER, SHARES
from mvcnet.model.outline import INSIDE, Outline, spans
from mvcnet.model.outliner_spec import OutlinerSpec

_MOST_PASSES = 6
_HOPELESS_SCORE = 0.01
# Points often lie exactly between two voxels, where rounding errors would pick either.
_OFF_LATTICE_MM = 0.0123
_FRINGE_VOXELS = 2  # around an outline, where voxels are partly inside
_FACE_NEIGHBOURS = np.abs(np.indices((3, 3, 3)) - 1).sum(axis=0) <= 1


class _Place(NamedTuple):
    level: int  # the index of the pitch
    center_lps_mm: Point


@dataclass(frozen=True, eq=False)
class Sighting:
    """What the outliner saw in one field."""

    outline: Outline | None
    outputs: Tensors
    lesion_score: float


def find_outlines(engine: Engine, regions: Sequence[Region]) -> list[Sighting | None]:
    """Outline what lies under each Region's point; None where a field would leave the Region.

    A field is centred on the scan's own voxels, so that searches from different points in one
    lesion mostly end in the very same field, and then give the very same answer.
    """
    spec = engine.manifest.outliner
    assert spec is not None
    searches = [_Search(region, spec) for region in regions]
    active = searches
    while active := [search for search in active if search.can_go_on()]:
        fields_hu = np.stack([search.field_hu() for search in active])
        outputs = engine.run(OUTLINER, {FIELD: fields_hu})
        for row, search in enumerate(active):
            search.advance(fields_hu[row], {name: rows[row] for name, rows in outputs.items()})
    return [search.result for search in searches]


def is_enough(region: Region, spec: OutlinerSpec, side_mm: float, center_lps_mm: Array) -> bool:
    """Whether a Region holds a cube, or else all that the model may ask for."""
    return region.covers(side_mm, center_lps_mm) or region.covers(spec.region_mm)


def cut_field(region: Region, center_lps_mm: Array, pitch_mm: float, voxels: int) -> Array:
    """A cube of HU along the patient's z, y and x."""
    offsets_mm = (np.arange(voxels) - (voxels - 1) / 2) * pitch_mm
    return interpolate_lattice(region.grid, region.voxels_hu, center_lps_mm, [offsets_mm] * 3)


class _Search:
    def __init__(self, region: Region, spec: OutlinerSpec) -> None:
        self._region, self._spec = region, spec
        self._place = self._place_at(region.center_lps_mm, 0)
        # A volume file may hold its slices along any of its axes.
        self._slice_step_mm = max(region.at_most(spec.voxels * spec.pitches_mm[0]).grid.spacing_mm)
        self._seen: dict[_Place, Sighting] = {}
        self.result: Sighting | None = None

    def can_go_on(self) -> bool:
        if self.result is not None:
            return False
        side_mm = self._spec.voxels * self._spec.pitches_mm[self._place.level]
        return is_enough(self._region, self._spec, side_mm, np.array(self._place.center_lps_mm))

    def field_hu(self) -> Array:
        spec, center = self._spec, np.array(self._place.center_lps_mm)
        return cut_field(self._region, center, spec.pitches_mm[self._place.level], spec.voxels)

    def advance(self, field_hu: Array, outputs: Tensors) -> None:
        """Take in one field's outputs, and either settle or choose the next field."""
        outline = self._outline_in(field_hu, outputs[SHARES])
        sighting = self._seen[self._place] = Sighting(
            outline, outputs, outputs[LESION_SCORE].item()
        )
        if outline is None or (sighting.lesion_score < _HOPELESS_SCORE and not outline.overflows):
            self.result = sighting
            return
        following = self._place_at(outline.center_lps_mm, self._spec.level_for(outline.extent_mm))
        places = list(self._seen)
        if following in self._seen:  # of fields that lead to one another, always take the same
            self._settle_on(self._seen[max(places[places.index(following) :])])
        elif len(places) == _MOST_PASSES:
            self._settle_on(sighting)
        self._place = following

    def _settle_on(self, last: Sighting) -> None:
        """Judge by the mean odds of all fields that held the lesion whole.

        From a wrong point the search drifts to whatever is most like a lesion, so the last field
        alone would be too sure.
        """
        whole = [s for s in self._seen.values() if s.outline and not s.outline.overflows] or [last]
        scores = [min(max(sighting.lesion_score, 1e-7), 1 - 1e-7) for sighting in whole]
        odds = statistics.geometric_mean([score / (1 - score) for score in scores])
        self.result = replace(last, lesion_score=odds / (1 + odds))

    def _place_at(self, point_lps_mm: Array, level: int) -> _Place:
        # A field has an even number of voxels, so its centre lies half a voxel from theirs.
        half_mm = self._spec.pitches_mm[level] / 2
        voxel = _nearest_voxel(self._region.grid, point_lps_mm + half_mm + _OFF_LATTICE_MM)
        return _Place(level, as_point((voxel - half_mm).round(4)))

    def _outline_in(self, field_hu: Array, shares: Array) -> Outline | None:
        """The one connected part that is nearest to the field's centre."""
        from scipy import ndimage

        inside = shares >= INSIDE
        if not inside.any():
            return None
        # The rest is done in the box that matters, with a layer of zeros beyond the fringe.
        box = _box_around(inside, _FRINGE_VOXELS + 1)
        from_center = np.array([axis.start for axis in box]) - (len(shares) - 1) / 2
        is_own = is_marked = inside[box]
        parts, count = ndimage.label(is_marked, _FACE_NEIGHBOURS)
        if count > 1:
            marked = np.argwhere(is_marked)
            nearest = marked[np.square(marked + from_center).sum(axis=1).argmin()]
            is_own = parts == parts[tuple(nearest)]
        own_shares = shares[box] * (is_own | (_with_fringe(is_own) & ~is_marked))
        pitch_mm = self._spec.pitches_mm[self._place.level]
        corner = self._place.center_lps_mm + from_center[::-1] * pitch_mm
        return Outline(own_shares, field_hu[box], corner, pitch_mm, self._slice_step_mm)


def _box_around(mask: Array, margin: int) -> tuple[slice, ...]:
    return tuple(slice(max(0, first - margin), last + 1 + margin) for first, last in spans(mask))


def _with_fringe(mask: Array) -> Array:
    """Grow a mask along each axis in turn. SciPy's maximum filter is slower."""
    grown = mask.copy()
    for axis in range(3):
        layers = grown.swapaxes(0, axis)
        for _ in range(_FRINGE_VOXELS):
            layers[1:] |= layers[:-1]
            layers[:-1] |= layers[1:]
    return grown


def _nearest_voxel(grid: Grid, point_lps_mm: Array) -> Array:
    """The nearest voxel's centre, with wide steps divided into parts of about a millimetre."""
    index, pixel = grid.nearest_slice(point_lps_mm)
    parts = np.array([max(1, math.floor(step_mm + 0.6)) for step_mm in grid.spacing_mm[:2]])
    on_slice = grid.pixel_to_lps(index, *np.round(pixel * parts) / parts)
    above_mm = (point_lps_mm - on_slice) @ grid.normal
    lower = min(max(index - (above_mm < 0), 0), grid.shape[0] - 2)
    gap_mm = grid.depths_mm[lower + 1] - grid.depths_mm[lower]
    step_mm = gap_mm / max(1, math.floor(gap_mm + 0.6))
    return np.asarray(on_slice + grid.normal * step_mm * round(above_mm / step_mm))
