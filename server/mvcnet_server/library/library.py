"""The site's lesions: stored, embedded by the served model, and searched."""

import threading
from collections.abc import Sequence
from dataclasses import replace

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, Region
from mvcnet.model import Engine, assess_each
from mvcnet.schema import Labelling, Options, SimilarLesion, StoredLesion
from mvcnet.tables import stored_side_mm
from mvcnet_server.library.database import Database
from mvcnet_server.library.index import SearchIndex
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
        self._catching_up = threading.Lock()
        self._tick = self._embedded_up_to = 0
        self.catch_up()

    def add(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Embed and store lesions."""
        sides = [stored_side_mm(region.diameter_mm) for region in regions]
        kept = [
            r.crop(side) if r.covers(side) else r for r, side in zip(regions, sides, strict=True)
        ]
        kept = [self._with_diameter(region) for region in kept]
        added = self.store.add(kept, self._vectors(kept), labelling)
        for lesion in added:
            log("lesion added", lesion_id=lesion.id)
        return added

    def relabel(self, lesion_id: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        lesion = self.store.relabel(lesion_id, labelling)
        log("lesion relabelled", lesion_id=lesion.id, fields=sorted(labelling.model_fields_set))
        return lesion

    def erase(self, lesion_id: str) -> None:
        """Erase a lesion, with its voxels and vectors."""
        self.store.erase(lesion_id)
        log("lesion erased", lesion_id=lesion_id)

    def similar(self, vector: Array, scan_hash: bytes, options: Options) -> list[SimilarLesion]:
        """Find the nearest lesions, among all that any gateway has stored so far."""
        self.catch_up()
        return self.index.similar(vector, scan_hash, options)

    def catch_up(self) -> None:
        """Bring the index up to every write that any gateway has acknowledged."""
        now = self.store.tick()
        if now == self._tick:
            return
        with self._catching_up:
            if now > self._tick:
                for entries, vectors in self.store.changed(self._tick, now):
                    self.index.put(entries, vectors)
                self.index.erase(self.store.erased(self._tick, now))
                self._tick = now

    def embed_pending(self, stop: threading.Event | None = None) -> None:
        """Embed what another model stored. Each batch is committed, so a restart resumes."""
        now = self.store.tick()
        while self._embedded_up_to < now and not (stop and stop.is_set()):
            pending = self.store.without_vector(self._embedded_up_to, _EMBEDDED_AT_ONCE)
            if pending:
                vectors = self._vectors(list(pending.values()))
                self.store.save_vectors(dict(zip(pending, vectors, strict=True)))
                log("lesions embedded", count=len(pending))
            self._embedded_up_to = max(pending, default=now)

    def _with_diameter(self, region: Region) -> Region:
        if region.diameter_mm is not None:
            return region
        (found,) = assess_each(self._engine, [region])
        if found.measured is None:
            assert found.abstention is not None
            raise refusal(Code.INVALID_LESION, found.abstention.message)
        return replace(region, diameter_mm=found.measured.diameter_mm)

    def _vectors(self, regions: Sequence[Region]) -> list[Array | None]:
        """None for a region that is too small for this model."""
        try:
            return [found.outputs["search_vector"] for found in assess_each(self._engine, regions)]
        except MvcnetError as error:
            if error.code != Code.REGION_TOO_SMALL:
                raise
        return [self._vectors([region])[0] for region in regions] if len(regions) > 1 else [None]

    def close(self) -> None:
        """Close the database."""
        self.database.close()
