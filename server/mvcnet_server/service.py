"""Everything that one gateway process holds, and the jobs that its routes ask of it."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvcnet import pipeline
from mvcnet.errors import MvcnetError
from mvcnet.geometry import Region
from mvcnet.marks import read_marks
from mvcnet.model import Engine, ServedModel
from mvcnet.scan import Policy, ScanFile, ScanSource
from mvcnet.schema import Diagnosis, Labelling, Options
from mvcnet.schema.added import AddedLesions
from mvcnet.tables import stored_side_mm
from mvcnet_server.inference import Diagnoser, open_engine
from mvcnet_server.library.library import Library
from mvcnet_server.settings import Settings
from mvcnet_server.telemetry import log, timed
from mvcnet_server.uploads.held_scans import HeldScans
from mvcnet_server.uploads.isolation import IsolatedRunner
from mvcnet_server.uploads.submission import Submission

_UPKEEP_SECONDS = 0.25


@dataclass(frozen=True)
class Service:
    """One worker's model, library and held scans."""

    settings: Settings
    policy: Policy
    engine: Engine
    library: Library
    diagnoser: Diagnoser
    held: HeldScans

    def served_model(self) -> ServedModel:
        """The model's manifest, and what runs where."""
        runtime = {
            "engine": self.engine.description,
            "index": self.library.index.description,
            "library": self.library.database.kind,
        }
        return ServedModel(**dict(self.engine.manifest), runtime=runtime)

    def check_ready(self) -> None:
        """Refuse while the engine or the database cannot be reached."""
        self.engine.check_ready()
        self.library.store.tick()

    def diagnose(self, form: Submission[Options]) -> Diagnosis:
        """Diagnose the lesions of an upload or a held scan, or Regions."""
        if form.regions:
            regions = self.decoded_regions(form.regions)
            return pipeline.diagnose_regions(
                self.diagnoser, regions, form.extras, form.choice.keep_going
            )
        source, targets = self._scan_and_targets(form)
        outcome = pipeline.diagnose(
            self.diagnoser, source, targets, form.extras, form.choice.series_uid, self.policy, timed
        )
        return outcome.as_reply()

    def add_lesions(self, form: Submission[Labelling]) -> AddedLesions:
        """Add the lesions of an upload or a held scan, or Regions, to the library."""
        if form.regions:
            added = self.library.add(self.decoded_regions(form.regions), form.extras)
            return AddedLesions(lesions=added, count=len(added))
        source, targets = self._scan_and_targets(form)
        with timed("read"):
            cut = pipeline.cut_lesions(
                source, targets, stored_side_mm, form.choice.series_uid, policy=self.policy
            )
        added = self.library.add(cut.regions, form.extras)
        return AddedLesions(lesions=added, count=len(added), passed_over=list(cut.passed_over))

    def decoded_regions(self, files: Sequence[ScanFile]) -> list[Region]:
        """Read a request's Regions, unless together they pass the limit."""
        self.policy.limits.check_regions(sum(file.size for file in files) // 4)  # before reading
        regions = [Region.from_bytes(file.read()) for file in files]
        self.policy.limits.check_regions(sum(region.voxels_hu.size for region in regions))
        return regions

    def _scan_and_targets(self, form: Submission[Any]) -> tuple[ScanSource, pipeline.Targets]:
        choice, marks = form.choice, None
        if form.annotations:
            marks = read_marks(form.annotations, choice.diameter_mm, self.policy, choice.mark_names)
        if choice.scan_id is None:
            return form.files, marks or form.lesions
        if marks and choice.series_uid is None:  # the marks choose the series
            return self.held.files(choice.scan_id), marks
        return self.held.scan(choice.scan_id, choice.series_uid), marks or form.lesions


@contextmanager
def open_service(settings: Settings, scratch: Path) -> Iterator[Service]:
    """Open all that a worker needs, and keep its library and held scans up meanwhile."""
    with ExitStack() as cleanup:
        runner = IsolatedRunner(settings.decoder_memory_bytes, settings.decoder_timeout_seconds)
        policy = Policy(settings.limits, cleanup.enter_context(closing(runner)), scratch)
        engine = cleanup.enter_context(closing(open_engine(settings)))
        library = cleanup.enter_context(closing(Library(settings, engine)))
        held = HeldScans(scratch / "scans", settings, policy)
        stop = threading.Event()
        upkeep = threading.Thread(target=_keep_up, args=(library, held, stop))
        upkeep.start()
        cleanup.callback(upkeep.join)
        cleanup.callback(stop.set)
        yield Service(settings, policy, engine, library, Diagnoser(engine, library), held)


def _keep_up(library: Library, held: HeldScans, stop: threading.Event) -> None:
    wait = _UPKEEP_SECONDS
    while not stop.wait(wait):
        try:
            held.expire()
            library.embed_pending(stop)
            wait = _UPKEEP_SECONDS
        except Exception as error:
            log("upkeep failed", error, code=error.code if isinstance(error, MvcnetError) else None)
            wait = min(2 * wait, 10)
