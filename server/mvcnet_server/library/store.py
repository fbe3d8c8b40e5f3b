"""Reads the library's rows, with one model's vectors and findings, and changes or erases them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from mvcnet.geometry import Array, Region
from mvcnet.schema.library import Labelling, LesionFilter, StoredLesion, StoredLesions
from mvcnet_server.library.database import Database
from mvcnet_server.library.embedding import Embedding
from mvcnet_server.library.identity import Identity, Known, probe_of
from mvcnet_server.library.index import Entry
from mvcnet_server.library.rows import (
    IN_BOX,
    Rows,
    box_around,
    first_or_refuse,
    own_vector,
    select_known,
    select_lesions,
)
from mvcnet_server.library.tables import clock, erasures, lesions, regions, vectors

_READ_CLOCK = str(sa.select(clock.c.tick))  # every search asks it
_ROWS_AT_ONCE = 20_000
_MOST_NEARBY = 64  # cubes that were saved without an origin all lie at one place
_EXACT_FILTERS = ("label", "patient_key", "lesion_id")


class Changes(NamedTuple):
    """What an index must take in."""

    entries: list[Entry]
    vectors: Array
    unsearchable: list[int]


class Pending(NamedTuple):
    """A lesion that waits to be embedded."""

    key: int
    cut_at: int
    region: Region


class Store:
    """The library's rows. Every write advances a clock, by whose ticks indexes catch up."""

    def __init__(self, database: Database, fingerprint: str) -> None:
        self._database, self._fingerprint = database, fingerprint
        # Every search runs this, and building it takes longer than running it.
        nearby = sa.select(lesions.c.key).where(IN_BOX).limit(_MOST_NEARBY).correlate(None)
        hits = sa.select(lesions.c.key).where(
            lesions.c.key.in_(sa.bindparam("keys", expanding=True))
        )
        keys = sa.union_all(nearby.subquery().select(), hits.correlate(None))
        self._hits_and_nearby = select_known(fingerprint).where(lesions.c.key.in_(keys))

    @contextmanager
    def transaction(self) -> Iterator[Rows]:
        """Open the rows for work that is committed whole or not at all."""
        with self._database.transaction() as connection:
            yield Rows(connection, self._fingerprint)

    def relabel(self, identifier: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        with self.transaction() as rows:
            tick, key = rows.next_tick(), rows.key_of(identifier)
            rows.relabel(key, labelling.model_dump(exclude_unset=True), tick)
            return rows.lesion(key)

    def erase(self, identifier: str) -> None:
        """Delete a lesion's rows, and leave word for the indexes and for later imports."""
        with self.transaction() as rows:
            tick, key = rows.next_tick(), rows.key_of(identifier)
            rows.remember(Identity.of(rows.region(key)).digests)
            (known,) = rows.known(select_known(self._fingerprint).where(lesions.c.key == key))
            rows.remember(known.identity.place_digests(known.scan_alias))
            for table in (vectors, regions, lesions):
                rows.connection.execute(table.delete().where(table.c.key == key))
            rows.connection.execute(erasures.insert(), {"tick": tick, "key": key})

    def get(self, identifier: str) -> StoredLesion:
        """Read one lesion."""
        with self.transaction() as rows:
            return rows.lesion(rows.key_of(identifier))

    def page(self, wanted: LesionFilter, after: int, limit: int) -> StoredLesions:
        """Read up to `limit` lesions that follow the key `after`, or from the start if it is 0."""
        conditions, key = _conditions(wanted), lesions.c.key
        newest_first = wanted.order == "newest"
        with self.transaction() as rows:
            counting = sa.select(sa.func.count()).select_from(lesions).where(*conditions)
            count = rows.connection.execute(counting).scalar_one()
            if after:
                conditions.append(key < after if newest_first else key > after)
            query = select_lesions(self._fingerprint).where(*conditions).limit(limit + 1)
            found = rows.lesions(query.order_by(key.desc() if newest_first else key))
        keys = list(found)[:limit]
        following = keys[-1] if len(found) > limit else None
        return StoredLesions(lesions=[found[key] for key in keys], next=following, count=count)

    def region_bytes(self, identifier: str) -> bytes:
        """Read a lesion's Region, still encoded."""
        query = sa.select(regions.c.region).join(lesions, lesions.c.key == regions.c.key)
        with self._database.transaction() as connection:
            found = connection.scalars(query.where(lesions.c.id == identifier)).all()
        return bytes(first_or_refuse(found))

    def known(self, keys: Sequence[int], region: Region) -> list[Known]:
        """Read the identities of these lesions, and of those that may be the Region's own."""
        box = box_around(region.center_lps_mm, region.known_diameter_mm / 2)
        with self.transaction() as rows:
            return rows.known(self._hits_and_nearby, keys=keys, **box)

    def tick(self) -> int:
        """Read the clock: the tick of the latest write."""
        return self._database.read_number(_READ_CLOCK)

    def changed(self, after: int, until: int) -> Iterator[Changes]:
        """Read the lesions that were added or changed in these ticks or later, a span at a time."""
        names = ("key", "id", "label", "diameter_mm", "scan_hash", "patient_key")
        query = sa.select(*(lesions.c[name] for name in names), vectors.c.vector)
        query = query.join(vectors, own_vector(self._fingerprint))
        for start in range(after, until, _ROWS_AT_ONCE):
            span = [vectors.c.tick > start]
            # The last span has no end, since a relabel moves a lesion past `until` at any moment.
            if start + _ROWS_AT_ONCE < until:
                span.append(vectors.c.tick <= start + _ROWS_AT_ONCE)
            with self._database.transaction() as connection:
                found = connection.execute(query.where(*span)).all()
            searchable = [row for row in found if row[-1] is not None]
            yield Changes(
                [row[:-1] for row in searchable],
                np.frombuffer(b"".join(row[-1] for row in searchable), "<f4"),
                [row.key for row in found if row[-1] is None],
            )

    def erased(self, after: int, until: int) -> Sequence[int]:
        """The keys of the lesions that were erased in these ticks."""
        with self._database.transaction() as connection:
            query = sa.select(erasures.c.key).where(erasures.c.tick.between(after + 1, until))
            return connection.scalars(query).all()

    def pending(self, after: int, limit: int) -> list[Pending]:
        """The next lesions, cut after this tick, of which this model has no findings."""
        with self.transaction() as rows:
            query = (
                sa.select(lesions.c.key, lesions.c.cut_at, regions.c.region)
                .join(regions, regions.c.key == lesions.c.key)
                .where(lesions.c.cut_at > after, rows.lacks_findings)
            )
            found = rows.connection.execute(query.order_by(lesions.c.cut_at).limit(limit)).all()
        return [Pending(row.key, row.cut_at, Region.from_bytes(row.region)) for row in found]

    def save_embeddings(self, pending: Sequence[Pending], found: Sequence[Embedding]) -> None:
        """Store what the model found, unless another gateway has embedded, cut or erased it."""
        probes = [probe_of(lesion.region).tobytes() for lesion in pending]
        with self.transaction() as rows:
            tick = rows.next_tick()
            for lesion, probe, embedding in zip(pending, probes, found, strict=True):
                unchanged = lesions.c.key == lesion.key, lesions.c.cut_at == lesion.cut_at
                update = lesions.update().where(*unchanged, rows.lacks_findings).values(probe=probe)
                if rows.connection.execute(update).rowcount:
                    rows.save_embedding(lesion.key, embedding, tick)


def _conditions(wanted: LesionFilter) -> list[Any]:
    exact = wanted.model_dump(include={*_EXACT_FILTERS}, exclude_none=True)
    conditions = [lesions.c[name] == text for name, text in exact.items()]
    if wanted.search:
        columns = [lesions.c[name] for name in (*_EXACT_FILTERS, "id")]
        conditions.append(sa.or_(*(c.icontains(wanted.search, autoescape=True) for c in columns)))
    return conditions
