"""The steps of which the library's transactions are made."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import sqlalchemy as sa

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region
from mvcnet.schema import StoredLesion
from mvcnet_server.library.embedding import Embedding, Findings
from mvcnet_server.library.identity import PROBE_TYPE, Identity, Known, probe_of
from mvcnet_server.library.index import picture_address
from mvcnet_server.library.tables import CENTER_COLUMNS, clock, lesions, marks, regions, vectors

# The condition that a lesion was marked inside a box.
IN_BOX = sa.and_(
    *(
        lesions.c[name].between(sa.bindparam(f"low_{name}"), sa.bindparam(f"high_{name}"))
        for name in CENTER_COLUMNS
    )
)


class Rows:
    """One transaction's view of the tables, with the vectors and findings of one model."""

    def __init__(self, connection: sa.Connection, fingerprint: str) -> None:
        self.connection, self.fingerprint = connection, fingerprint

    @property
    def lacks_findings(self) -> sa.ColumnElement[bool]:
        """The condition that a lesion is yet to be embedded by this model."""
        return ~sa.exists().where(own_vector(self.fingerprint), vectors.c.findings.is_not(None))

    def next_tick(self) -> int:
        """Advance the clock, which keeps all other writers out until the transaction ends."""
        # Two statements, since SQLite has RETURNING only from 3.35 on.
        self.connection.execute(clock.update().values(tick=clock.c.tick + 1))
        return int(self.connection.execute(sa.select(clock.c.tick)).scalar_one())

    def key_of(self, identifier: str) -> int:
        """Find a lesion's key by its id, or refuse."""
        query = sa.select(lesions.c.key).where(lesions.c.id == identifier)
        return int(first_or_refuse(self.connection.scalars(query).all()))

    def lesions(self, query: sa.Select[Any]) -> dict[int, StoredLesion]:
        """Read a query's lesions, by key."""
        return {row.key: _stored_lesion(row) for row in self.connection.execute(query)}

    def lesion(self, key: int) -> StoredLesion:
        """Read one lesion, or refuse."""
        found = self.lesions(select_lesions(self.fingerprint).where(lesions.c.key == key))
        return first_or_refuse(list(found.values()))

    def region(self, key: int) -> Region:
        """Read a lesion's voxels, or refuse."""
        query = sa.select(regions.c.region).where(regions.c.key == key)
        return Region.from_bytes(first_or_refuse(self.connection.scalars(query).all()))

    def known(self, query: sa.Select[Any], **values: object) -> list[Known]:
        """Read the identities that a query from `select_known` finds."""
        return [_known(row) for row in self.connection.execute(query, values)]

    def relabel(self, key: int, changes: Mapping[str, Any], tick: int) -> None:
        """Change fields of a lesion's labelling, and have the indexes take it in again."""
        if "metadata" in changes:
            changes = {**changes, "metadata": json.dumps(changes["metadata"])}
        if changes:
            self.connection.execute(lesions.update().where(lesions.c.key == key).values(changes))
            self.connection.execute(vectors.update().where(vectors.c.key == key).values(tick=tick))

    def save_embedding(self, key: int, embedding: Embedding, tick: int) -> None:
        """Store this model's findings and vector, in place of any that it had."""
        own = vectors.c.key == key, vectors.c.fingerprint == self.fingerprint
        self.connection.execute(vectors.delete().where(*own))
        vector = None if embedding.vector is None else embedding.vector.astype("<f4").tobytes()
        values = {"vector": vector, "findings": embedding.findings.model_dump_json(), "tick": tick}
        self.connection.execute(
            vectors.insert(), {"key": key, "fingerprint": self.fingerprint, **values}
        )

    def remembered(self, digests: Sequence[bytes]) -> set[bytes]:
        """Find those of a mark's digests that the library has seen."""
        query = sa.select(marks.c.digest).where(marks.c.digest.in_(digests))
        return set(self.connection.scalars(query))

    def remember(self, digests: Sequence[bytes]) -> None:
        """Note, by its digests, that a mark has been in the library."""
        for digest in set(digests) - self.remembered(digests):
            self.connection.execute(marks.insert(), {"digest": digest})


def own_vector(fingerprint: str) -> sa.ColumnElement[bool]:
    """The condition that joins a lesion to one model's vector."""
    return (vectors.c.key == lesions.c.key) & (vectors.c.fingerprint == fingerprint)


@cache
def select_lesions(fingerprint: str) -> sa.Select[Any]:
    """Begin a query for `Rows.lesions`."""
    has_vector = vectors.c.vector.is_not(None).label("has_vector")
    query = sa.select(lesions, vectors.c.findings, has_vector)
    return query.outerjoin(vectors, own_vector(fingerprint))


@cache
def select_known(fingerprint: str) -> sa.Select[Any]:
    """Begin a query for `Rows.known`. It reads voxels only where there is no probe yet."""
    voxels = sa.select(regions.c.region).where(regions.c.key == lesions.c.key).scalar_subquery()
    region = sa.case((lesions.c.probe.is_(None), voxels)).label("region")
    return select_lesions(fingerprint).add_columns(region)


def box_around(center_lps_mm: Array, reach_mm: float) -> dict[str, float]:
    """Give the values for `IN_BOX`."""
    center = dict(zip(CENTER_COLUMNS, center_lps_mm.tolist(), strict=True))
    lows = {f"low_{name}": at - reach_mm for name, at in center.items()}
    return lows | {f"high_{name}": at + reach_mm for name, at in center.items()}


def first_or_refuse[T](found: Sequence[T]) -> T:
    """Take what a query found of one lesion."""
    if not found:
        raise refusal(Code.NOT_FOUND, "The library has no lesion with this id.")
    return found[0]


def _center(row: sa.Row[Any]) -> list[float]:
    return [getattr(row, name) for name in CENTER_COLUMNS]


def _findings(row: sa.Row[Any]) -> Findings:
    if row.findings is not None:
        return Findings.model_validate_json(row.findings)
    # A vector of format 1 serves until the lesion has been embedded again.
    return Findings(status="searchable" if row.has_vector else "pending")


def _stored_lesion(row: sa.Row[Any]) -> StoredLesion:
    fields = row._asdict() | dict(_findings(row))
    fields |= {"metadata": json.loads(row.metadata), "center_lps_mm": _center(row)}
    return StoredLesion(**fields, picture=picture_address(row.id))


def _known(row: sa.Row[Any]) -> Known:
    if row.probe is None:
        probe = probe_of(Region.from_bytes(row.region))
    else:
        probe = np.frombuffer(row.probe, PROBE_TYPE)
    center, measured = np.array(_center(row)), _findings(row).measured
    identity = Identity(row.scan_hash, center, row.diameter_mm, probe, measured)
    return Known(row.key, row.lesion_id, row.scan_alias, identity)
