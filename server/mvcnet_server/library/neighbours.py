"""Turns a search's hits into neighbours: none of the query's own scan, and each lesion once."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from mvcnet.geometry import Array, Region
from mvcnet.schema import Options, SimilarLesion
from mvcnet_server.library.identity import Known, are_alike, marks_agree, shows_anatomy
from mvcnet_server.library.index import ROUNDING_DISTANCE, Hit, SearchIndex, scan_number

# From keys and the query to the identities of those lesions, and of any at the query's place.
type LookUp = Callable[[Sequence[int], Region], list[Known]]

_SPARE_HITS = 3
_MOST_DIAMETER_RATIO = 1.25


class Neighbours:
    """A model's reference lesions, and with `look_up` a site's, to be searched."""

    def __init__(self, index: SearchIndex, look_up: LookUp | None = None) -> None:
        self._index, self._look_up = index, look_up

    def similar(self, vector: Array, region: Region, options: Options) -> list[SimilarLesion]:
        """Find the lesions nearest to a Region's search vector, leaving out its own scan's."""
        own_scans, count = {scan_number(region.scan_hash)}, options.similar + _SPARE_HITS
        copy_distance = self._index.copy_distance
        while True:
            hits = self._index.nearest(vector, own_scans, options, count)
            keys = [hit.key for hit in hits if hit.key > 0]
            found = self._look_up(keys, region) if keys and self._look_up else []
            # A reference lesion has no voxels to compare, so its vector must do.
            copies = [h for h in hits if h.key < 0 and _distance(h.vector, vector) < copy_distance]
            aliases = {hit.scan for hit in copies} | _own_scans(region, found)
            if aliases - own_scans:
                own_scans |= aliases
                continue
            known = {lesion.key: lesion for lesion in found}
            distinct = _distinct(hits, known, copy_distance)[: options.similar]
            if len(distinct) == options.similar or len(hits) < count:
                return [_described(hit, known) for hit in distinct]
            count *= 2


def _own_scans(region: Region, known: Sequence[Known]) -> set[int]:
    """Find the hashes under which the query's scan is among these lesions."""
    scans: set[int] = set()
    shown = shows_anatomy(region, [lesion.identity for lesion in known])
    for lesion, is_shown in zip(known, shown, strict=True):
        hashes = [lesion.identity.scan_hash, *filter(None, [lesion.scan_alias])]
        if is_shown or region.scan_hash in hashes:
            scans.update(map(scan_number, hashes))
    return scans


def _distinct(hits: Sequence[Hit], known: Mapping[int, Known], copy_distance: float) -> list[Hit]:
    """Leave out the reference lesions that the site has, and the twins that format 1 stored."""
    site: list[Hit] = []
    for hit in hits:
        if hit.key in known and not any(_are_twins(hit, earlier, known) for earlier in site):
            site.append(hit)
    reference = [hit for hit in hits if hit.key < 0]
    imported = {_original(hit, known[hit.key], reference, copy_distance) for hit in site}
    kept = {*site, *reference} - imported
    return [hit for hit in hits if hit in kept]


def _are_twins(first: Hit, second: Hit, known: Mapping[int, Known]) -> bool:
    one, other = known[first.key].identity, known[second.key].identity
    if not marks_agree(one, other):
        return False
    share_a_hash = first.scan == second.scan
    is_one_outline = share_a_hash and _distance(first.vector, second.vector) < ROUNDING_DISTANCE
    return is_one_outline or are_alike(one.probe, other.probe, share_a_hash)


def _original(
    hit: Hit, lesion: Known, reference: Sequence[Hit], copy_distance: float
) -> Hit | None:
    """Find the reference lesion that a site's lesion is a copy of."""
    for candidate in sorted(reference, key=lambda other: _distance(other.vector, hit.vector)):
        smaller, larger = sorted((candidate.lesion.diameter_mm, hit.lesion.diameter_mm))
        distance = _distance(candidate.vector, hit.vector)
        looks_alike = distance < 2 * copy_distance and larger <= _MOST_DIAMETER_RATIO * smaller
        clues = candidate.scan == hit.scan, candidate.lesion.id == lesion.lesion_id, looks_alike
        if sum(clues) >= 2 or distance < copy_distance:
            return candidate
    return None


def _distance(first: Array, second: Array) -> float:
    return float(np.linalg.norm(first - second))


def _described(hit: Hit, known: Mapping[int, Known]) -> SimilarLesion:
    if hit.key < 0:
        return hit.lesion
    return hit.lesion.model_copy(update={"lesion_id": known[hit.key].lesion_id})
