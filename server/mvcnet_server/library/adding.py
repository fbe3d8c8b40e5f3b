"""Puts marks into the library, so that each lesion is there once and with its best voxels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import combinations
from typing import Any

from mvcnet.geometry import Region
from mvcnet.schema import Labelling, StoredLesion
from mvcnet.schema.library import ImportedLesion, Outcome
from mvcnet.tables.own_cells import with_cells
from mvcnet_server.library.embedding import Embedding
from mvcnet_server.library.identity import Identity, Known, find_twin, library_id
from mvcnet_server.library.rows import IN_BOX, Rows, box_around, select_known
from mvcnet_server.library.tables import CENTER_COLUMNS, lesions, regions, vectors

_BEYOND_A_DIAMETER_MM = 5
_CLEARLY_MORE = 1.25


@dataclass(frozen=True, eq=False)
class Arrival:
    """A mark that is being added, with what the site and the model say of it."""

    marked: Region
    embedding: Embedding
    labelling: Labelling

    @cached_property
    def region(self) -> Region:
        """The Region to keep: it has the measured diameter if none was given."""
        measured = self.embedding.findings.measured
        if self.marked.diameter_mm is None and measured:
            return replace(self.marked, diameter_mm=measured.diameter_mm)
        return self.marked

    @cached_property
    def identity(self) -> Identity:
        """What tells its lesion from others."""
        return Identity.of(self.region, self.embedding.findings.measured)


def find_conflicts(arrivals: Sequence[Arrival]) -> list[tuple[int, int]]:
    """Find the pairs, by index, that mark one lesion and give it different labels or patients."""
    return [
        (i, j)
        for (i, first), (j, second) in combinations(enumerate(arrivals), 2)
        if first.labelling.contradicts(second.labelling)
        and find_twin(first.region, first.identity, [second.identity]) is not None
    ]


def add(rows: Rows, arrival: Arrival, joins_metadata: bool) -> StoredLesion:
    """Store a lesion. One that is there already takes the given fields and diameter.

    With `joins_metadata` it keeps the keys that are not given, as a table's row needs.
    """
    tick, twin = rows.next_tick(), _stored_twin(rows, arrival)
    if twin is None:
        return rows.lesion(_insert(rows, arrival, tick))
    _meet_again(rows, twin, arrival, tick, may_resize=True)
    changes = arrival.labelling.given
    if joins_metadata and "metadata" in changes:
        joined = with_cells(rows.lesion(twin.key).metadata, changes["metadata"])
        changes |= Labelling(metadata=joined).given  # which checks its size
    rows.relabel(twin.key, changes, tick)
    return rows.lesion(twin.key)


def add_unless_known(rows: Rows, arrival: Arrival, restore_erased: bool) -> ImportedLesion:
    """Store a lesion, and undo nothing that the site has done to it: no relabel and no erasure."""
    tick, twin = rows.next_tick(), _stored_twin(rows, arrival)
    if twin is None:
        digests = arrival.identity.digests + arrival.identity.nearby_digests
        if not restore_erased and rows.remembered(digests):
            return ImportedLesion(outcome="erased", lesion=None)
        return ImportedLesion(outcome="added", lesion=rows.lesion(_insert(rows, arrival, tick)))
    outcome = _meet_again(rows, twin, arrival, tick, may_resize=False)
    return ImportedLesion(outcome=outcome, lesion=rows.lesion(twin.key))


def _stored_twin(rows: Rows, arrival: Arrival) -> Known | None:
    own = arrival.identity
    query = select_known(rows.fingerprint)
    box = box_around(own.middle_lps_mm, (own.size_mm or 0) + _BEYOND_A_DIAMETER_MM)
    others = rows.known(query.where(IN_BOX | (lesions.c.scan_hash == own.scan_hash)), **box)
    index = find_twin(arrival.region, own, [other.identity for other in others])
    if index is not None:
        return others[index]
    return next(iter(rows.known(query.where(lesions.c.id == library_id(arrival.region)))), None)


def _insert(rows: Rows, arrival: Arrival, tick: int) -> int:
    facts = {
        "id": library_id(arrival.region),
        "metadata": "{}",
        "scan_hash": arrival.region.scan_hash,
        "added_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    rows.connection.execute(lesions.insert(), {"key": tick, **facts, **_place(arrival, tick)})
    rows.connection.execute(regions.insert(), {"key": tick, "region": arrival.region.to_bytes()})
    rows.relabel(tick, arrival.labelling.given, tick)
    rows.save_embedding(tick, arrival.embedding, tick)
    rows.remember(arrival.identity.digests)
    return tick


def _place(arrival: Arrival, tick: int) -> dict[str, Any]:
    center = zip(CENTER_COLUMNS, arrival.region.center_lps_mm.tolist(), strict=True)
    size = {"diameter_mm": arrival.region.diameter_mm}
    return {**dict(center), **size, "probe": arrival.identity.probe.tobytes(), "cut_at": tick}


def _meet_again(rows: Rows, twin: Known, arrival: Arrival, tick: int, may_resize: bool) -> Outcome:
    """Note the new mark of a stored lesion, and keep its voxels if they are better."""
    rows.remember(arrival.identity.digests)
    update = lesions.update().where(lesions.c.key == twin.key)
    if arrival.region.scan_hash != twin.identity.scan_hash:
        rows.connection.execute(update.values(scan_alias=arrival.region.scan_hash))
    stored = rows.region(twin.key)
    if not _is_better(arrival, stored, rows.lesion(twin.key), may_resize):
        return "present"
    rows.remember(Identity.of(stored).digests)
    region = replace(arrival.region, scan_hash=stored.scan_hash).to_bytes()
    rows.connection.execute(update.values(_place(arrival, tick)))
    rows.connection.execute(regions.update().where(regions.c.key == twin.key).values(region=region))
    rows.connection.execute(vectors.delete().where(vectors.c.key == twin.key))  # of every model
    rows.save_embedding(twin.key, arrival.embedding, tick)
    return "repaired"


def _is_better(arrival: Arrival, stored: Region, lesion: StoredLesion, may_resize: bool) -> bool:
    is_searchable = arrival.embedding.vector is not None
    if lesion.status != "pending" and is_searchable != (lesion.status == "searchable"):
        return is_searchable
    if lesion.status == "pending" and not is_searchable:
        return False
    growth = _volume_mm3(arrival.region) / _volume_mm3(stored)
    given_mm = arrival.marked.diameter_mm
    is_resized = given_mm and round(given_mm, 2) != round(stored.diameter_mm or 0, 2)
    return growth > _CLEARLY_MORE or bool(may_resize and is_resized and growth > 1 / _CLEARLY_MORE)


def _volume_mm3(region: Region) -> float:
    grid = region.grid
    first, last = grid.depth_range_mm
    return math.prod(grid.spacing_mm[:2]) * grid.rows * grid.columns * (last - first)
