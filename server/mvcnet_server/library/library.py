"""The site's lesions: stored, embedded by the served model, and searched."""

import threading
from collections.abc import Sequence

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Region, needed_diameter
from mvcnet.model import Engine
from mvcnet.printing import counted
from mvcnet.schema import Labelling, Options, SimilarLesion, StoredLesion
from mvcnet.schema.library import Addition, Import, ImportedLesion
from mvcnet.tables import stored_side_mm
from mvcnet_server.library import adding
from mvcnet_server.library.adding import Arrival
from mvcnet_server.library.database import Database
from mvcnet_server.library.embedding import embed
from mvcnet_server.library.index import SearchIndex
from mvcnet_server.library.neighbours import Neighbours
from mvcnet_server.library.store import Store
from mvcnet_server.settings import Settings
from mvcnet_server.telemetry import log

_EMBEDDED_AT_ONCE = 16


class Library:
    """The database and the index, kept in step for one model."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._engine = engine
        self.database = Database(settings)
        self.store = Store(self.database, engine.manifest.fingerprint)
        self.index = SearchIndex.with_reference(settings.model_repository, settings.device)
        self._neighbours = Neighbours(self.index, self.store.known)
        self._catching_up = threading.Lock()
        self._tick = self._embedded_up_to = 0
        self.catch_up()

    def add(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Embed and store lesions, all or none. An `Addition` may label each in its own way."""
        own = labelling.labellings if isinstance(labelling, Addition) else ()
        each = [Labelling(**o.given | labelling.given) for o in own or [labelling] * len(regions)]
        if labelling.lesion_id and len(regions) > 1:
            raise refusal(Code.INVALID_REQUEST, "lesion_id names one lesion. Give each its own id.")
        arrivals = self._arrivals(regions, each)
        conflicts = adding.find_conflicts(arrivals)
        if conflicts:
            first, second = conflicts[0]
            raise refusal(
                Code.INVALID_LESION,
                f"Lesions {first + 1} and {second + 1} are one lesion, with different labels or "
                "patients. Keep one of them.",
            )
        joins_metadata = "metadata" not in labelling.given
        with self.store.transaction() as rows:
            added = [adding.add(rows, arrival, joins_metadata) for arrival in arrivals]
        for lesion in added:
            log("lesion added", lesion_id=lesion.id)
        return added

    def import_regions(self, regions: Sequence[Region], table: Import) -> list[ImportedLesion]:
        """Store those of a table's lesions that are new, and say what became of each."""
        arrivals = self._arrivals(regions, table.labellings)
        conflicting = {index for pair in adding.find_conflicts(arrivals) for index in pair}
        with self.store.transaction() as rows:
            imported = [
                ImportedLesion(outcome="conflicting", lesion=None)
                if index in conflicting
                else adding.add_unless_known(rows, arrival, table.restore_erased)
                for index, arrival in enumerate(arrivals)
            ]
        for one in imported:
            if one.lesion and one.outcome != "present":
                log(f"lesion {one.outcome}", lesion_id=one.lesion.id)
        return imported

    def _arrivals(self, regions: Sequence[Region], each: Sequence[Labelling]) -> list[Arrival]:
        if len(each) != len(regions):
            raise refusal(
                Code.INVALID_REQUEST,
                f"There are labels or ids for {counted(len(each), 'lesion')}, and "
                f"{counted(len(regions), 'lesion')}. Send a table without other annotations, and "
                "only its rows that lie in the scan.",
            )
        if self._engine.manifest.outliner is None:
            for region in regions:
                needed_diameter(region.diameter_mm)
        kept = [region.at_most(stored_side_mm(region.diameter_mm)) for region in regions]
        return list(map(Arrival, kept, embed(self._engine, kept), each, strict=True))

    def relabel(self, lesion_id: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        lesion = self.store.relabel(lesion_id, labelling)
        log("lesion relabelled", lesion_id=lesion.id, fields=sorted(labelling.model_fields_set))
        return lesion

    def erase(self, lesion_id: str) -> None:
        """Erase a lesion, with its voxels and vectors."""
        self.store.erase(lesion_id)
        log("lesion erased", lesion_id=lesion_id)

    def similar(self, vector: Array, region: Region, options: Options) -> list[SimilarLesion]:
        """Find the nearest lesions, among all that any gateway has stored so far."""
        self.catch_up()
        return self._neighbours.similar(vector, region, options)

    def catch_up(self) -> None:
        """Bring the index up to every write that any gateway has acknowledged."""
        now = self.store.tick()
        if now == self._tick:
            return
        with self._catching_up:
            if now > self._tick:
                for entries, vectors, unsearchable in self.store.changed(self._tick, now):
                    if entries:
                        self.index.put(entries, vectors.reshape(len(entries), -1))
                    self.index.erase(unsearchable)
                self.index.erase(self.store.erased(self._tick, now))
                self._tick = now

    def embed_pending(self, stop: threading.Event | None = None) -> None:
        """Embed what another model stored. Each batch is committed, so a restart resumes."""
        now = self.store.tick()
        while self._embedded_up_to < now and not (stop and stop.is_set()):
            pending = self.store.pending(self._embedded_up_to, _EMBEDDED_AT_ONCE)
            if pending:
                found = embed(self._engine, [lesion.region for lesion in pending])
                self.store.save_embeddings(pending, found)
                log("lesions embedded", count=len(pending))
            self._embedded_up_to = pending[-1].cut_at if pending else now

    def close(self) -> None:
        """Close the database."""
        self.database.close()
