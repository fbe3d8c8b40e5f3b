"""What a client needs of a gateway, whether that is across the network or in this process."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.metadata import entry_points
from typing import Any, Protocol

from mvcnet.errors import missing_extra
from mvcnet.geometry import Region
from mvcnet.model import ServedModel
from mvcnet.pipeline import Examiner
from mvcnet.scan import ScanSource
from mvcnet.schema import Diagnosis, HeldScan, Labelling, Options, PacsRequest, StoredLesion
from mvcnet.schema.library import Import, ImportedLesion, LesionFilter, StoredLesions
from mvcnet_client.call_arguments import Question

type Opener = Callable[[], AbstractContextManager[Gateway]]


class Gateway(Protocol):
    """A model, a library and held scans."""

    @property
    def examiner(self) -> Examiner:
        """The model with its library, for `mvcnet.pipeline`."""

    @property
    def opener(self) -> Opener:
        """Opens the same gateway anew, even in another process or once this one is closed."""

    def served_model(self) -> ServedModel:
        """Say which model answers now, and what runs where."""

    def diagnose_whole(self, scan: ScanSource | HeldScan, question: Question) -> Diagnosis:
        """Diagnose a scan that the gateway itself reads."""

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        """Diagnose Regions that come without their scan."""

    def diagnose_in_pacs(self, name: str, request: PacsRequest) -> Diagnosis:
        """Diagnose a series in a PACS."""

    def hold_scan(self, scan: ScanSource) -> HeldScan:
        """Keep a scan for later calls."""

    def release_scan(self, scan: HeldScan) -> None:
        """Forget a held scan."""

    def add_regions(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Add Regions to the library."""

    def import_regions(self, regions: Sequence[Region], table: Import) -> list[ImportedLesion]:
        """Add those of a table's Regions that are new."""

    def lesion_page(self, wanted: LesionFilter, after: int, limit: int) -> StoredLesions:
        """List one page of the library."""

    def get_lesion(self, lesion_id: str) -> StoredLesion:
        """Fetch what the library says of one lesion."""

    def get_region(self, lesion_id: str) -> Region:
        """Fetch a stored lesion's voxels."""

    def relabel_lesion(self, lesion_id: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""

    def erase_lesion(self, lesion_id: str) -> None:
        """Erase a lesion from the library."""

    def picture(self, address: str) -> bytes:
        """Fetch the PNG at the address that a similar lesion gives."""


@contextmanager
def open_local(**settings: Any) -> Iterator[Gateway]:
    """Run the gateway's own code here. It is found by its entry point, since it imports the SDK."""
    with ExitStack() as cleanup:
        try:
            open_gateway = entry_points(group="mvcnet.gateway")["local"].load()
            gateway = cleanup.enter_context(open_gateway(**settings))
        except ModuleNotFoundError as error:
            raise missing_extra(error, "cpu") from error
        yield gateway


@contextmanager
def examiner_of(opener: Opener) -> Iterator[Examiner]:
    """Open a gateway for its examiner alone."""
    with opener() as gateway:
        yield gateway.examiner
