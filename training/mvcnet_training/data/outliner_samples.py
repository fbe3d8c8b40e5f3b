"""What the outliner learns from: fields around points in lesions, and around wrong points."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from mvcnet.geometry import AIR_HU, Array
from mvcnet.model import OutlinerSpec
from mvcnet_training.data.decoys import Decoys, Kind, find_decoys
from mvcnet_training.data.degradation import noise, on_thick_slices, sharpened
from mvcnet_training.data.examples import Example
from mvcnet_training.data.fields import Block, Field, Pose, cut_field
from mvcnet_training.data.wrong_points import UNKNOWN_DIAMETER_MM, Background

_KINDS: tuple[Kind, ...] = ("vessel", "blob", "wall", "any")
_KIND_CHANCES_NEAR_LESIONS, _KIND_CHANCES_IN_SCANS = (
    (0.33, 0.42, 0.13, 0.12),
    (0.27, 0.3, 0.2, 0.23),
)
_DECOYS_A_LESION = 100
_LARGEST_NEIGHBOUR_MM = 18


@dataclass(eq=False)
class Outlined:
    """A lesion with its mask, and the facts of it that every draw needs."""

    block: Block
    inside: Array  # the indexes of its voxels
    centroid: Array
    extent_mm: float
    others: list[tuple[Array, float]]  # the centres and radii of all its patient's lesions

    @property
    def decoys(self) -> Decoys:
        """The places in its cube that may be taken for a lesion."""
        return find_decoys(self.block, self.others, _DECOYS_A_LESION, is_whole_scan=False)


def outlined_lesions(examples: Sequence[Example]) -> list[Outlined]:
    """Prepare the examples that have a mask."""
    found = []
    of_patient: dict[str, list[tuple[Array, float]]] = defaultdict(list)
    for example in examples:
        region, others = example.region, of_patient[example.patient]
        if example.mask is None:
            others.append((region.center_lps_mm, (region.diameter_mm or UNKNOWN_DIAMETER_MM) / 2))
            continue
        block = Block.of(region, example.mask)
        assert block.mask is not None
        inside = np.argwhere(block.mask >= block.mask.max() / 2)
        centroid = np.array(ndimage.center_of_mass(block.mask))
        radius_mm = np.linalg.norm((inside - centroid) * block.spacing_mm, axis=1).max()
        others.append((block.to_lps(centroid), radius_mm))
        extent_mm = ((np.ptp(inside, axis=0) + 1) * block.spacing_mm).max()
        found.append(Outlined(block, inside, centroid, extent_mm, others))
    return found


class Sampler:
    """Draws fields as the search for an outline will meet them, and as scanners vary."""

    def __init__(
        self, spec: OutlinerSpec, lesions: Sequence[Outlined], scans: Sequence[Background]
    ) -> None:
        self._spec, self._lesions, self._scans = spec, lesions, scans
        self._small = [lesion for lesion in lesions if lesion.extent_mm < _LARGEST_NEIGHBOUR_MM]
        # Found now, since each of a loader's workers would search every scan for itself.
        sources: list[Outlined | Background] = [*lesions, *scans]
        self._decoys = {source: source.decoys for source in sources}

    def lesion(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """A field whose centre lies in a lesion, and that lesion's mask."""
        if rng.random() < 0.06:
            return _varied(*self._synthetic(rng, is_lesion=True), 1, 0.7, rng)
        # Large lesions are rare and vary most, so they are drawn more often.
        drawn = rng.integers(len(self._lesions), size=3 if rng.random() < 0.2 else 1).tolist()
        lesion = max((self._lesions[index] for index in drawn), key=lambda one: one.extent_mm)
        level = self._spec.level_for(lesion.extent_mm)
        if rng.random() < 0.55:  # the last pass, at the centroid
            center, spread_mm = lesion.centroid, 0.5 * self._spec.pitches_mm[level]
        else:  # the first, anywhere inside or just outside
            center = lesion.inside[rng.integers(len(lesion.inside))]
            spread_mm, level = rng.choice([0.4, 0.4, 1.0]), int(rng.integers(level + 1))
        center = center + rng.normal(0, spread_mm, 3) / lesion.block.spacing_mm
        pitch_mm = self._spec.pitches_mm[level]
        if rng.random() < (0.2 if len(drawn) > 1 else 0.02):  # enlarged, it stands for a mass
            pitch_mm *= rng.uniform(0.35, 0.8)
        field = self._cut(lesion.block, center, pitch_mm, rng)
        voxels_hu, mask = _padded(field, 0.25, rng), field.mask
        assert mask is not None
        if self._small and rng.random() < 0.1:
            voxels_hu = self._with_neighbour(voxels_hu, mask, lesion, pitch_mm, rng)
        return _varied(voxels_hu, mask, pitch_mm, 0.14, rng)

    def wrong_point(self, rng: np.random.Generator) -> Array:
        """A field whose centre lies in no lesion."""
        if rng.random() < 0.02:
            return _varied(*self._synthetic(rng, is_lesion=False), 1, 0.7, rng)[0]
        in_scan = bool(self._scans) and rng.random() < 0.5
        sources: Sequence[Outlined | Background] = self._scans if in_scan else self._lesions
        chances = _KIND_CHANCES_IN_SCANS if in_scan else _KIND_CHANCES_NEAR_LESIONS
        kind = _KINDS[rng.choice(len(_KINDS), p=chances)]
        for index in rng.permutation(len(sources)).tolist():
            source = sources[index]
            decoys = self._decoys[source][kind]
            if len(decoys):
                break
        else:  # no source has a point of this kind
            return _varied(*self._synthetic(rng, is_lesion=False), 1, 0.7, rng)[0]
        center = rng.choice(decoys) + rng.normal(0, 0.4, 3) / source.block.spacing_mm
        pitch_mm = self._spec.pitches_mm[0]
        if rng.random() < (0.35 if in_scan else 0.1):
            pitch_mm = rng.choice(self._spec.pitches_mm[1:])
        field = self._cut(source.block, center, pitch_mm, rng, with_mask=False)
        voxels_hu = _padded(field, 0.5 if in_scan else 0.08, rng)
        return _varied(voxels_hu, np.zeros_like(voxels_hu), pitch_mm, 0.14, rng)[0]

    def _cut(
        self,
        block: Block,
        center: Array,
        pitch_mm: float,
        rng: np.random.Generator,
        with_mask: bool = True,
    ) -> Field:
        mirror = rng.choice([-1, 1], 3)
        if rng.random() < 0.3:  # on the block's own voxels, which no interpolation has blurred
            center = np.floor(center) + 0.5 * pitch_mm / block.spacing_mm
            pose = Pose(center, mirror * pitch_mm, rng.integers(2) * np.pi / 2)
        else:
            scale = np.exp(rng.normal(0, 0.1) + rng.normal(0, 0.05, 3))
            pose = Pose(center, mirror * pitch_mm * scale, rng.uniform(0, 2 * np.pi))
        return cut_field(block, pose, self._spec.voxels, with_mask)

    def _with_neighbour(
        self,
        voxels_hu: Array,
        mask: Array,
        lesion: Outlined,
        pitch_mm: float,
        rng: np.random.Generator,
    ) -> Array:
        """Lay another lesion beside this one, so that only the one at the centre is outlined."""
        other = self._small[rng.integers(len(self._small))]
        direction = rng.normal(size=3)
        distance_mm = min(20, 0.45 * (lesion.extent_mm + other.extent_mm) + rng.uniform(0, 6))
        offset = distance_mm * direction / np.linalg.norm(direction) / other.block.spacing_mm
        beside = self._cut(other.block, other.centroid + offset, pitch_mm, rng)
        assert beside.mask is not None
        if (beside.mask * ndimage.maximum_filter(mask, 3)).max() > 0.3:
            return voxels_hu
        added = np.maximum(beside.voxels_hu - voxels_hu, 0) * np.minimum(1, 2 * beside.mask)
        return np.asarray(voxels_hu + added)

    def _synthetic(self, rng: np.random.Generator, is_lesion: bool) -> tuple[Array, Array]:
        """An ellipsoid or a tube in empty lung. Its exact mask teaches what thick slices hide."""
        side = self._spec.voxels
        if is_lesion:
            largest = side if rng.random() < 0.3 else side / 3
            radii = np.exp(rng.uniform(np.log(2.2), np.log(largest)) + rng.normal(0, 0.12, 3))
        else:
            radii = np.array([*rng.uniform(0.8, 5) * np.exp(rng.normal(0, 0.1, 2)), 300])
        spread = 0.3 * radii.min() if is_lesion and rng.random() < 0.4 else 0.5
        center = (side - 1) / 2 + np.clip(rng.normal(0, spread, 3), -1.8 * spread, 1.8 * spread)
        turn = np.linalg.qr(rng.normal(size=(3, 3))).Q
        points = (np.indices((side,) * 3).reshape(3, -1).T - center).astype(np.float32)
        squares = (points @ (turn / radii).astype(np.float32)) ** 2
        radius = np.sqrt(squares.sum(axis=1)) + 1e-6
        slope = np.sqrt(squares @ (radii**-2.0).astype(np.float32)) / radius + 1e-6
        mask = np.clip((1 - radius) / slope + 0.5, 0, 1).reshape(side, side, side)
        lung_hu = rng.uniform(-950, -750)
        inside_hu = rng.uniform(-50, 100) if rng.random() < 0.8 else rng.uniform(-600, 900)
        return lung_hu + mask * (inside_hu - lung_hu), mask


def _padded(field: Field, air_chance: float, rng: np.random.Generator) -> Array:
    """Beyond a block is air when serving; mirrored anatomy stands for what a cube left out."""
    if rng.random() < air_chance:
        return np.where(field.is_scanned, field.voxels_hu, np.float32(AIR_HU))
    return field.voxels_hu


def _varied(
    voxels_hu: Array, mask: Array, pitch_mm: float, thick_chance: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    if rng.random() < thick_chance:
        thickness_voxels = max(1, rng.uniform(1.5, 5) / pitch_mm)
        voxels_hu = on_thick_slices(voxels_hu, thickness_voxels, rng.random())
    voxels_hu = sharpened(voxels_hu, rng.uniform(-0.5, 0.9))
    voxels_hu = voxels_hu * rng.uniform(0.96, 1.04) + rng.normal(0, 12)
    noise_hu = rng.uniform(0, 15) if rng.random() < 0.65 else rng.uniform(15, 110)
    voxels_hu = np.maximum(voxels_hu + noise_hu * noise(voxels_hu.shape, rng), AIR_HU)
    both = np.stack([voxels_hu, mask], dtype=np.float32)
    if rng.random() < 0.07:  # the scan ends nearby
        both[:, rng.integers(len(mask) // 2, len(mask)) :] = np.reshape([AIR_HU, 0], (2, 1, 1, 1))
        both = both[:, :: rng.choice([-1, 1])]
    if rng.random() < 0.04:  # coronal slices
        both = both.swapaxes(1, 2)
    return both[0], both[1]
