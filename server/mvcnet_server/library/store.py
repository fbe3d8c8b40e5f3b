"""Reads and writes the library's rows, with vectors for one model."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import numpy as np
import sqlalchemy as sa

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region
from mvcnet.schema import Labelling, StoredLesion, StoredLesions
from mvcnet_server.library.database import Database
from mvcnet_server.library.index import Entry, picture_address
from mvcnet_server.library.tables import clock, erasures, lesions, regions, vectors

T = TypeVar("T")

# Centres often lie exactly on or between voxels, where rounding errors would pick either side.
_OFF_LATTICE = 0.0123
_ROWS_AT_ONCE = 20_000


def lesion_id(region: Region) -> str:
    """Derive a lesion's id in the library.

    The same scan, centre and diameter give the same id, however they were sent.

    The voxels count too, since anonymisers can give two scans one UID.
    """
    center = region.center_lps_mm.round(4).round(2) + 0.0  # as exported; -0.0 becomes 0.0
    described = repr((center.tolist(), round(region.known_diameter_mm, 2), region.scan_hash))
    index, pixel = region.grid.nearest_slice(center + _OFF_LATTICE)
    column, row = np.floor(pixel).astype(int)
    core = region.voxels_hu[index, max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3]
    digest = hashlib.sha256(described.encode() + core.round().astype("<i4").tobytes())
    return digest.hexdigest()[:24]


class Store:
    """The library's rows. Every write advances a clock, by whose ticks indexes catch up."""

    def __init__(self, database: Database, fingerprint: str) -> None:
        self._database, self._fingerprint = database, fingerprint
        self._own_vector = (vectors.c.key == lesions.c.key) & (vectors.c.fingerprint == fingerprint)

    def add(
        self, cut: Sequence[Region], found: Sequence[Array | None], labelling: Labelling
    ) -> list[StoredLesion]:
        """Store lesions, all or none. One that is there already takes the fields that are given."""
        added = []
        with self._database.transaction() as connection:
            for region, vector in zip(cut, found, strict=True):
                tick, identifier = _next_tick(connection), lesion_id(region)
                known = sa.select(lesions.c.key).where(lesions.c.id == identifier)
                if connection.scalar(known) is None:
                    facts = {
                        "id": identifier,
                        "metadata": "{}",
                        "scan_hash": region.scan_hash,
                        "center_lps_mm": json.dumps(region.center_lps_mm.tolist()),
                        "diameter_mm": region.diameter_mm,
                        "added_at": datetime.now(UTC).isoformat(timespec="seconds"),
                    }
                    connection.execute(lesions.insert(), {"key": tick, **facts})
                    connection.execute(regions.insert(), {"key": tick, "region": region.to_bytes()})
                    self._insert_vector(connection, tick, tick, vector)
                added.append(self._relabel(connection, identifier, labelling, tick))
        return added

    def relabel(self, identifier: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        with self._database.transaction() as connection:
            return self._relabel(connection, identifier, labelling, _next_tick(connection))

    def _relabel(
        self, connection: sa.Connection, identifier: str, labelling: Labelling, tick: int
    ) -> StoredLesion:
        key, changes = _key_of(connection, identifier), labelling.model_dump(exclude_unset=True)
        if "metadata" in changes:
            changes["metadata"] = json.dumps(changes["metadata"])
        if changes:
            connection.execute(lesions.update().where(lesions.c.key == key).values(changes))
            connection.execute(vectors.update().where(vectors.c.key == key).values(tick=tick))
        return self._select(connection, lesions.c.key == key, 1).lesions[0]

    def erase(self, identifier: str) -> None:
        """Delete a lesion's rows, and leave word for the indexes."""
        with self._database.transaction() as connection:
            tick, key = _next_tick(connection), _key_of(connection, identifier)
            for table in (vectors, regions, lesions):
                connection.execute(table.delete().where(table.c.key == key))
            connection.execute(erasures.insert(), {"tick": tick, "key": key})

    def get(self, identifier: str) -> StoredLesion:
        """Read one lesion."""
        with self._database.transaction() as connection:
            return _first_or_refuse(self._select(connection, lesions.c.id == identifier, 1).lesions)

    def page(self, after: int, limit: int, label: str | None) -> StoredLesions:
        """Read up to `limit` lesions whose keys come after `after`."""
        condition = (lesions.c.key > after) & (lesions.c.label == label if label else sa.true())
        with self._database.transaction() as connection:
            return self._select(connection, condition, limit)

    def region_bytes(self, identifier: str) -> bytes:
        """Read a lesion's Region, still encoded."""
        query = sa.select(regions.c.region).join(lesions, lesions.c.key == regions.c.key)
        with self._database.transaction() as connection:
            found = connection.scalars(query.where(lesions.c.id == identifier)).all()
        return bytes(_first_or_refuse(found))

    def _select(self, connection: sa.Connection, condition: Any, limit: int) -> StoredLesions:
        status = sa.case(
            (vectors.c.key.is_(None), "pending"),
            (vectors.c.vector.is_(None), "too_small"),
            else_="searchable",
        )
        query = sa.select(lesions, status.label("status")).outerjoin(vectors, self._own_vector)
        rows = connection.execute(
            query.where(condition).order_by(lesions.c.key).limit(limit + 1)
        ).all()
        found = []
        for row in rows[:limit]:
            fields = row._asdict() | {"picture": picture_address(row.id)}
            fields |= {name: json.loads(fields[name]) for name in ("metadata", "center_lps_mm")}
            found.append(StoredLesion.model_validate(fields))
        return StoredLesions(lesions=found, next=rows[limit - 1].key if len(rows) > limit else None)

    def tick(self) -> int:
        """Read the clock: the tick of the latest write."""
        with self._database.transaction() as connection:
            return int(connection.execute(sa.select(clock.c.tick)).scalar_one())

    def changed(self, after: int, until: int) -> Iterator[tuple[list[Entry], Array]]:
        """Lesions whose entries were added or changed in these ticks, a span at a time."""
        columns = [
            lesions.c[n] for n in ("key", "id", "label", "diameter_mm", "scan_hash", "patient_key")
        ]
        query = sa.select(*columns, vectors.c.vector).join(vectors, self._own_vector)
        for start in range(after, until, _ROWS_AT_ONCE):
            span = vectors.c.tick.between(start + 1, min(start + _ROWS_AT_ONCE, until))
            with self._database.transaction() as connection:
                rows = connection.execute(query.where(span, vectors.c.vector.is_not(None))).all()
            if rows:
                found = np.frombuffer(b"".join(row[-1] for row in rows), "<f4")
                yield [row[:-1] for row in rows], found.reshape(len(rows), -1)

    def erased(self, after: int, until: int) -> Sequence[int]:
        """The keys of the lesions that were erased in these ticks."""
        with self._database.transaction() as connection:
            query = sa.select(erasures.c.key).where(erasures.c.tick.between(after + 1, until))
            return connection.scalars(query).all()

    def without_vector(self, after: int, limit: int) -> dict[int, Region]:
        """The next Regions, by key, that this model has not embedded."""
        has_vector = sa.exists().where(
            vectors.c.key == regions.c.key, vectors.c.fingerprint == self._fingerprint
        )
        query = sa.select(regions).where(regions.c.key > after, ~has_vector).order_by(regions.c.key)
        with self._database.transaction() as connection:
            rows = connection.execute(query.limit(limit)).all()
        return {row.key: Region.from_bytes(row.region) for row in rows}

    def save_vectors(self, found: dict[int, Array | None]) -> None:
        """Store vectors by key, unless another gateway has embedded or erased the lesion."""
        with self._database.transaction() as connection:
            tick = _next_tick(connection)
            lacking = sa.select(lesions.c.key).where(
                lesions.c.key.in_(found), ~sa.exists().where(self._own_vector)
            )
            for key in connection.scalars(lacking).all():
                self._insert_vector(connection, key, tick, found[key])

    def _insert_vector(
        self, connection: sa.Connection, key: int, tick: int, vector: Array | None
    ) -> None:
        data = None if vector is None else vector.astype("<f4").tobytes()
        connection.execute(
            vectors.insert(),
            {"key": key, "fingerprint": self._fingerprint, "tick": tick, "vector": data},
        )


def _next_tick(connection: sa.Connection) -> int:
    advance = clock.update().values(tick=clock.c.tick + 1).returning(clock.c.tick)
    return int(connection.execute(advance).scalar_one())


def _key_of(connection: sa.Connection, identifier: str) -> int:
    query = sa.select(lesions.c.key).where(lesions.c.id == identifier)
    return int(_first_or_refuse(connection.scalars(query).all()))


def _first_or_refuse(found: Sequence[T]) -> T:
    if not found:
        raise refusal(Code.NOT_FOUND, "The library has no lesion with this id.")
    return found[0]
