"""The gateway's own code without HTTP, for `Client.local` and commands with no --server."""

import math
import secrets
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from mvcnet import pipeline
from mvcnet.errors import Code, explain, refusal
from mvcnet.geometry import Array, Region
from mvcnet.model import Engine, ServedModel
from mvcnet.model.reference import read_picture
from mvcnet.reports.preview import enlarged_picture, lesion_picture, png
from mvcnet.scan import Policy, ScanFile, ScanSource
from mvcnet.scan.opening import files_to_upload
from mvcnet.schema import (
    Diagnosis,
    HeldScan,
    Labelling,
    Options,
    PacsRequest,
    SimilarLesion,
    StoredLesion,
)
from mvcnet.schema.library import Import, ImportedLesion, LesionFilter, StoredLesions
from mvcnet_client.call_arguments import Question
from mvcnet_server.inference import Diagnoser, open_engine
from mvcnet_server.library.index import SearchIndex
from mvcnet_server.library.neighbours import Neighbours
from mvcnet_server.settings import Settings, load_settings

if TYPE_CHECKING:
    from mvcnet_server.library.library import Library


class _LibraryOnDemand:
    """The reference lesions, and the site's library from the moment that there is one."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self._settings, self._engine = settings, engine
        self._library: Library | None = None
        self._opening = threading.Lock()
        if self.exists:
            self.index = self.open().index
        else:
            self.index = SearchIndex.with_reference(settings.model_repository, settings.device)

    @property
    def exists(self) -> bool:
        return bool(self._settings.database_url) or self._settings.library_file.exists()

    def open(self) -> Library:
        from mvcnet_server.library.library import Library  # SQLAlchemy is slow to load

        with self._opening:
            if self._library is None:
                self._library = Library(self._settings, self._engine)
                self._library.embed_pending()
            return self._library

    def similar(self, vector: Array, region: Region, options: Options) -> list[SimilarLesion]:
        lesions = self.open() if self.exists else Neighbours(self.index)
        return lesions.similar(vector, region, options)

    def close(self) -> None:
        if self._library:
            self._library.close()


class LocalGateway:
    """The SDK's `Gateway` in this process."""

    def __init__(self, settings: Settings, engine: Engine, lesions: _LibraryOnDemand) -> None:
        self._settings, self._engine, self._lesions = settings, engine, lesions
        self._held: dict[str, list[ScanFile]] = {}
        self.examiner = Diagnoser(engine, lesions)
        self.opener = partial(_open, settings)

    def served_model(self) -> ServedModel:
        """Give the model's manifest, and what runs where."""
        lesions = self._lesions
        runtime = {
            "engine": self._engine.description,
            "index": lesions.index.description,
            "library": lesions.open().database.kind if lesions.exists else "none",
        }
        return ServedModel(**dict(self._engine.manifest), runtime=runtime)

    def diagnose_whole(self, scan: ScanSource | HeldScan, question: Question) -> Diagnosis:
        """Diagnose a scan where it lies, since there is nowhere to upload it to."""
        source = self._held_files(scan) if isinstance(scan, HeldScan) else scan
        return question.answer(self.examiner, source)

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        """Diagnose Regions that come without their scan. A report needs the patient."""
        include = tuple(extra for extra in options.include if extra != "report")
        options = options.model_copy(update={"include": include})
        return pipeline.diagnose_regions(self.examiner, regions, options)

    def diagnose_in_pacs(self, name: str, request: PacsRequest) -> Diagnosis:
        """Refuse, since a PACS is a running gateway's business."""
        raise refusal(
            Code.UNKNOWN_PACS, "A local client has no PACS. Connect to a gateway with Client(url)."
        )

    def hold_scan(self, scan: ScanSource) -> HeldScan:
        """Note a scan's files. They are not copied, so the note costs nothing and never expires."""
        from mvcnet_server.uploads.contents import read_contents

        files, scan_id = files_to_upload(scan), secrets.token_hex(16)
        series = read_contents(files, False, Policy()).series
        self._held[scan_id] = files
        return HeldScan(id=scan_id, expires_after_seconds=math.inf, series=series)

    def release_scan(self, scan: HeldScan) -> None:
        """Forget a held scan."""
        self._held_files(scan)
        del self._held[scan.id]

    def _held_files(self, scan: HeldScan) -> list[ScanFile]:
        if scan.id not in self._held:
            raise refusal(Code.NOT_FOUND, "This client holds no scan under this id.")
        return self._held[scan.id]

    def add_regions(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Add Regions to the library, which is made if there is none."""
        return self._lesions.open().add(regions, labelling)

    def import_regions(self, regions: Sequence[Region], table: Import) -> list[ImportedLesion]:
        """Add those of a table's Regions that are new."""
        return self._lesions.open().import_regions(regions, table)

    def lesion_page(self, wanted: LesionFilter, after: int, limit: int) -> StoredLesions:
        """List one page of the library."""
        if not self._lesions.exists:
            return StoredLesions(lesions=[], count=0)
        return self._lesions.open().store.page(wanted, after, limit)

    def get_lesion(self, lesion_id: str) -> StoredLesion:
        """Fetch what the library says of one lesion."""
        return self._lesions.open().store.get(lesion_id)

    def get_region(self, lesion_id: str) -> Region:
        """Fetch a stored lesion's voxels."""
        return Region.from_bytes(self._lesions.open().store.region_bytes(lesion_id))

    def relabel_lesion(self, lesion_id: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        return self._lesions.open().relabel(lesion_id, labelling)

    def erase_lesion(self, lesion_id: str) -> None:
        """Erase a lesion from the library."""
        self._lesions.open().erase(lesion_id)

    def picture(self, address: str) -> bytes:
        """Draw what a gateway serves at /v1/reference/N/views.png or /v1/lesions/ID/views.png."""
        *_, kind, name, _ = address.split("/")
        if kind == "reference":
            return png(enlarged_picture(read_picture(self._settings.model_repository, int(name))))
        return png(lesion_picture(self.get_region(name)))


@contextmanager
def open_local_gateway(**changes: Any) -> Iterator[LocalGateway]:
    """Open the model of the settings in this process. `changes` replace settings by name.

    It searches the site's library if there is one, and creates none until that is asked for.
    """
    fields = dict(load_settings()) | changes
    try:
        settings = Settings(**fields)
    except ValidationError as error:
        raise refusal(Code.INVALID_SETTINGS, f"A setting is wrong: {explain(error)}") from None
    # A notebook may change its working directory while this is open.
    folders = {"data_dir": settings.data_dir, "model_repository": settings.model_repository}
    whole = {name: folder.expanduser().absolute() for name, folder in folders.items()}
    with _open(settings.model_copy(update=whole)) as gateway:
        yield gateway


@contextmanager
def _open(settings: Settings) -> Iterator[LocalGateway]:
    with ExitStack() as cleanup:
        engine = cleanup.enter_context(closing(open_engine(settings)))
        lesions = cleanup.enter_context(closing(_LibraryOnDemand(settings, engine)))
        yield LocalGateway(settings, engine, lesions)
