"""Everything that one gateway process holds, and the jobs that its routes ask of it."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.marks import read_marks
from mvcnet.model import Engine, ServedModel
from mvcnet.pipeline import Cut, Targets, cut_lesions
from mvcnet.scan import Policy, ScanFile, ScanSource
from mvcnet.schema import Diagnosis, Options
from mvcnet_server.api.forms import LesionForm
from mvcnet_server.inference.diagnoser import Diagnoser
from mvcnet_server.library.library import Library
from mvcnet_server.local import open_engine
from mvcnet_server.settings import Settings
from mvcnet_server.telemetry import log, timed
from mvcnet_server.uploads.held_scans import HeldScans
from mvcnet_server.uploads.isolation import IsolatedRunner

_UPKEEP_SECONDS = 0.25


@dataclass(frozen=True)
class Service:
    settings: Settings
    policy: Policy
    engine: Engine
    library: Library
    diagnoser: Diagnoser
    held: HeldScans

    def served_model(self) -> ServedModel:
        runtime = {
            "engine": self.engine.description,
            "index": self.library.index.description,
            "library": self.library.database.kind,
        }
        return ServedModel(**dict(self.engine.manifest), runtime=runtime)

    def check_ready(self) -> None:
        self.engine.check_ready()
        self.library.store.tick()

    def diagnose(self, form: LesionForm[Options]) -> Diagnosis:
        if not form.regions:
            return self.diagnose_scan(
                *self._scan_and_targets(form), form.choice.series_uid, form.extras
            )
        if "report" in form.extras.include:
            raise refusal(
                Code.REPORT_NEEDS_DICOM,
                "A region has no patient. The SDK writes its report locally.",
            )
        return self.diagnoser.diagnose_regions(self._decoded(form.regions), form.extras)

    def diagnose_scan(
        self, source: ScanSource, targets: Targets, series_uid: str | None, options: Options
    ) -> Diagnosis:
        manifest = self.engine.manifest
        cut = self._cut(
            source, targets, manifest.views.cube_side_mm, series_uid, "report" in options.include
        )
        return cut.complete(self.diagnoser.diagnose_regions(cut.regions, options), manifest)

    def regions(self, form: LesionForm[Any], side_mm: Callable[[float], float]) -> Sequence[Region]:
        if form.regions:
            return self._decoded(form.regions)
        return self._cut(
            *self._scan_and_targets(form), side_mm, form.choice.series_uid, False
        ).regions

    def _scan_and_targets(self, form: LesionForm[Any]) -> tuple[ScanSource, Targets]:
        choice = form.choice
        marks = (
            read_marks(form.annotations, choice.diameter_mm, self.policy)
            if form.annotations
            else None
        )
        if choice.scan_id is None:
            return form.files, marks or form.lesions
        if marks and choice.series_uid is None:  # the marks choose the series
            return self.held.files(choice.scan_id), marks
        return self.held.scan(choice.scan_id, choice.series_uid), marks or form.lesions

    def _cut(
        self,
        source: ScanSource,
        targets: Targets,
        side_mm: Callable[[float], float],
        series_uid: str | None,
        with_report: bool,
    ) -> Cut:
        with timed("read"):
            return cut_lesions(source, targets, side_mm, series_uid, with_report, self.policy)

    def _decoded(self, files: Sequence[ScanFile]) -> list[Region]:
        self.policy.limits.check_regions(sum(file.size for file in files) // 2)
        return [Region.from_bytes(file.read()) for file in files]


@contextmanager
def open_service(settings: Settings, scratch: Path) -> Iterator[Service]:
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
