"""Tells whether two marks are of one anatomy and one lesion, however their scans were stored.

A scan's hash cannot: a table, a cube or a conversion gives the same patient another one, and
anonymisers give different patients the same. So each lesion keeps a probe, the HU on a small
lattice around its centre. A Region of the same anatomy has the same pattern at those places.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from mvcnet.geometry import AIR_HU, Array, Region
from mvcnet.model.applicability import size_mismatch
from mvcnet.schema import Measurements

# Centres often lie exactly on or between voxels, where rounding errors would pick either side.
_OFF_LATTICE = 0.0123
# The lattice is part of the stored format.
_SIDE, _PITCH_MM = 7, 4.0
_OFFSETS_MM = (np.indices((_SIDE,) * 3).reshape(3, -1) - _SIDE // 2) * _PITCH_MM
PROBE_TYPE = np.dtype("<i2")

_LEAST_POINTS = 40
_LEAST_CORRELATION = 0.95
_MOST_OFFSET_HU = 25
# Of the steps between neighbouring points, the share that go the same way. Phantoms of one shape
# with different noise reach 0.63, and real scans against their resampled copies 0.96.
_LEAST_AGREEMENT = 0.78
_EXACT_HU, _LEAST_TEXTURE = 2, 0.8
_MOST_VOLUME_RATIO = 2.0
_SAME_CLICK_MM, _SAME_SIZE_MM = 2.0, 0.1
# The cells of `place_digests` are part of the stored format. One beside a lesion's own lies within
# half a diameter along each axis, and so never holds the middle of another lesion of its size.
_CELLS_A_SIZE_CLASS = 4


def library_id(region: Region) -> str:
    """Derive the id of a new lesion from its scan, centre, diameter and innermost voxels."""
    center = _rounded_center(region)
    described = repr((center.tolist(), round(region.diameter_mm or 0, 2), region.scan_hash))
    index, pixel = region.grid.nearest_slice(center + _OFF_LATTICE)
    column, row = np.floor(pixel).astype(int)
    core = region.voxels_hu[index, max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
    digest = hashlib.sha256(described.encode() + core.round().astype("<i4").tobytes())
    return digest.hexdigest()[:24]


def _rounded_center(region: Region) -> Array:
    return np.asarray(region.center_lps_mm.round(4).round(2) + 0.0)  # as exported, and never -0.0


def probe_of(region: Region) -> Array:
    """Sample the lattice around a Region's centre."""
    return np.asarray(_probes_at(region, _rounded_center(region)[None])[0])


def _probes_at(region: Region, centers_lps_mm: Array) -> Array:
    offsets = (centers_lps_mm - region.center_lps_mm).T[:, :, None] + _OFFSETS_MM[:, None]
    values = region.sample(offsets.reshape(3, -1).astype(np.float32))
    return np.asarray(values.round().astype(PROBE_TYPE).reshape(len(centers_lps_mm), -1))


@dataclass(frozen=True, eq=False)
class Identity:
    """A lesion's place and size, and the anatomy around it."""

    scan_hash: bytes
    center_lps_mm: Array  # as marked
    diameter_mm: float | None
    probe: Array
    measured: Measurements | None

    @classmethod
    def of(cls, region: Region, measured: Measurements | None = None) -> Self:
        """Take the identity of a Region's lesion."""
        center = _rounded_center(region)
        return cls(region.scan_hash, center, region.diameter_mm, probe_of(region), measured)

    @property
    def middle_lps_mm(self) -> Array:
        """The outline's centroid, or else the mark."""
        return np.array(self.measured.center_lps_mm) if self.measured else self.center_lps_mm

    @property
    def size_mm(self) -> float | None:
        """The outline's diameter, or else the mark's."""
        return self.measured.diameter_mm if self.measured else self.diameter_mm

    @property
    def digests(self) -> list[bytes]:
        """One-way digests by which this very mark is known again: by its scan, and its voxels."""
        center = repr(self.center_lps_mm.tolist()).encode()
        sources = self.scan_hash, self.probe.tobytes()
        return [hashlib.sha256(center + source).digest()[:16] for source in sources]

    def place_digests(self, scan_alias: bytes | None) -> list[bytes]:
        """Digest the lesion's rough place and size, once for each hash that its scan has had."""
        if not self.size_mm:
            return []
        scan_hashes = filter(None, (self.scan_hash, scan_alias))
        return [self._cell_digest(scan_hash, self.size_mm, (0, 0, 0)) for scan_hash in scan_hashes]

    @property
    def nearby_digests(self) -> list[bytes]:
        """The place digests that the lesion may have had when it was marked at another point."""
        if not self.size_mm:
            return []
        spread = _MOST_VOLUME_RATIO ** (1 / 3)
        sizes_mm = self.size_mm / spread, self.size_mm * spread
        cells = product(sizes_mm, product((-1, 0, 1), repeat=3))
        return [self._cell_digest(self.scan_hash, size_mm, shift) for size_mm, shift in cells]

    def _cell_digest(self, scan_hash: bytes, size_mm: float, shift: Sequence[int]) -> bytes:
        size_class = math.floor(math.log2(size_mm))
        side_mm = 2.0**size_class / _CELLS_A_SIZE_CLASS
        cell = np.floor(self.middle_lps_mm / side_mm).astype(int) + shift
        return hashlib.sha256(repr((size_class, cell.tolist())).encode() + scan_hash).digest()[:16]


@dataclass(frozen=True, eq=False)
class Known:
    """A stored lesion, as far as telling it from others goes."""

    key: int
    lesion_id: str | None
    scan_alias: bytes | None
    identity: Identity


def shows_anatomy(region: Region, others: Sequence[Identity]) -> list[bool]:
    """Tell, for each of the others, whether the Region holds its anatomy at its place."""
    is_inside = [region.grid.contains(other.center_lps_mm) for other in others]
    centers = [other.center_lps_mm for other, hit in zip(others, is_inside, strict=True) if hit]
    probes = iter(_probes_at(region, np.array(centers)) if centers else ())
    return [
        inside and are_alike(next(probes), other.probe, other.scan_hash == region.scan_hash)
        for other, inside in zip(others, is_inside, strict=True)
    ]


def are_alike(first: Array, second: Array, share_a_hash: bool) -> bool:
    """Tell whether two probes of one place show one anatomy, even if one was resampled."""
    is_known = (first > AIR_HU) & (second > AIR_HU)  # beyond a scan's edge is air
    a, b = first[is_known].astype(float), second[is_known].astype(float)
    if len(a) < _LEAST_POINTS or not (np.ptp(a) and np.ptp(b)):  # too little to go by
        return share_a_hash and bool(np.abs(a - b).max(initial=0) <= _EXACT_HU)
    if abs(np.median(a - b)) > _MOST_OFFSET_HU or np.corrcoef(a, b)[0, 1] < _LEAST_CORRELATION:
        return False
    products = _steps(first, is_known) * _steps(second, is_known)
    return bool((products > 0).sum() >= _LEAST_AGREEMENT * np.count_nonzero(products))


def _steps(probe: Array, is_known: Array) -> Array:
    cube = np.where(is_known, probe, np.nan).reshape((_SIDE,) * 3)
    steps = np.concatenate([np.diff(cube, axis=axis).ravel() for axis in range(3)])
    return np.asarray(steps[~np.isnan(steps)])


def marks_agree(first: Identity, second: Identity) -> bool:
    """Tell whether two marks mean one lesion, given that they are of one anatomy."""
    apart_mm = np.linalg.norm(first.middle_lps_mm - second.middle_lps_mm)
    if first.measured and second.measured:
        diameter_mm = min(first.measured.diameter_mm, second.measured.diameter_mm)
        smaller, larger = sorted((first.measured.volume_mm3, second.measured.volume_mm3))
        return bool(apart_mm <= diameter_mm / 3 and larger <= _MOST_VOLUME_RATIO * smaller)
    if np.linalg.norm(first.center_lps_mm - second.center_lps_mm) <= _SAME_CLICK_MM:
        return True  # whatever sizes they were given
    if first.size_mm is None or second.size_mm is None:
        return False
    is_inside_both = apart_mm <= min(first.size_mm, second.size_mm) / 2
    return bool(is_inside_both and not size_mismatch(first.size_mm, second.size_mm))


def find_twin(region: Region, own: Identity, others: Sequence[Identity]) -> int | None:
    """Find the index of the lesion among the others that the Region marks again."""
    agreeing = [index for index, other in enumerate(others) if marks_agree(own, other)]
    # Format 1 stored twins, and each of those is closest to its own mark.
    agreeing.sort(key=lambda index: np.abs(others[index].center_lps_mm - own.center_lps_mm).sum())
    shown = shows_anatomy(region, [others[index] for index in agreeing])
    if any(shown):
        return agreeing[shown.index(True)]
    moved = (index for index, other in enumerate(others) if _is_moved_copy(region, own, other))
    return next(moved, None)


def _is_moved_copy(region: Region, own: Identity, other: Identity) -> bool:
    """Whether it is the same lesion in a copy of the volume that was given another origin."""
    if other.scan_hash != own.scan_hash or marks_agree(own, other):
        return False
    if not own.size_mm or not other.size_mm or abs(own.size_mm - other.size_mm) > _SAME_SIZE_MM:
        return False
    center = other.center_lps_mm + own.middle_lps_mm - other.middle_lps_mm
    (probe,) = _probes_at(region, center[None])
    steps = _steps(probe, probe > AIR_HU)
    # Without noise, two balls of one phantom would pass for each other.
    has_texture = np.count_nonzero(steps) > _LEAST_TEXTURE * len(steps)
    is_exact = np.median(np.abs(probe.astype(int) - other.probe)) <= _EXACT_HU
    return bool(has_texture and is_exact and are_alike(probe, other.probe, share_a_hash=True))
