"""A gateway across the network: each of its jobs as a request."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import httpx

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region
from mvcnet.marks import Marks
from mvcnet.model import ServedModel
from mvcnet.scan import ScanSource
from mvcnet.scan.opening import files_to_upload
from mvcnet.schema import Diagnosis, HeldScan, Labelling, Options, PacsRequest, StoredLesion
from mvcnet.schema.library import (
    Import,
    ImportedLesion,
    ImportedLesions,
    LesionFilter,
    StoredLesions,
)
from mvcnet_client.call_arguments import Question, api_path
from mvcnet_client.form import Form, region_files
from mvcnet_client.remote_examiner import RemoteExaminer
from mvcnet_client.session import Session, http_options

TIMEOUT_SECONDS, RETRIES = 300, 3


@dataclass(frozen=True)
class Connection:
    """Where a gateway is, and how to call it."""

    url: str
    api_key: str | None = field(default=None, repr=False)
    timeout_seconds: float = TIMEOUT_SECONDS
    retries: int = RETRIES
    ca_file: str | None = None


class RemoteGateway:
    """A `Gateway` whose requests `exchange` carries there and back."""

    def __init__(
        self, connection: Connection, exchange: Callable[[httpx.Request], httpx.Response]
    ) -> None:
        self._session = Session(
            connection.url,
            connection.api_key,
            connection.timeout_seconds,
            connection.retries,
            exchange,
        )
        self.http_options = http_options(self._session.url, connection.ca_file)
        self.examiner = RemoteExaminer(self._session)
        self.opener = partial(open_remote, connection)

    def served_model(self) -> ServedModel:
        """Say which model answers now, and what runs where."""
        return self.examiner.fetch_manifest()

    def diagnose_whole(self, scan: ScanSource | HeldScan, question: Question) -> Diagnosis:
        """Upload a scan, or name a held one, and have it diagnosed."""
        if isinstance(question.annotations, Marks):
            raise refusal(Code.INVALID_REQUEST, "To upload annotations, give their files.")
        lesions = [lesion.model_dump(exclude_none=True) for lesion in question.lesions]
        fields = question.options.model_dump(exclude_defaults=True) | {
            "series_uid": question.series_uid,
            "diameter_mm": question.diameter_mm,
            "mark_names": question.mark_names,
            "lesions": lesions or None,
        }
        marks = [] if question.annotations is None else files_to_upload(question.annotations)
        if isinstance(scan, HeldScan):
            form = Form(fields | {"scan_id": scan.id}, annotations=marks)
        else:
            form = Form(fields, annotations=marks, files=files_to_upload(scan))
        return self._session.ask(Diagnosis, "POST", "/v1/diagnose", form=form)

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        """Diagnose Regions that come without their scan."""
        return self.examiner.post_regions(regions, options)

    def diagnose_in_pacs(self, name: str, request: PacsRequest) -> Diagnosis:
        """Diagnose a series in a PACS."""
        body = request.model_dump(mode="json", exclude_defaults=True)
        return self._session.ask(Diagnosis, "POST", api_path("pacs", name, "diagnose"), json=body)

    def hold_scan(self, scan: ScanSource) -> HeldScan:
        """Upload a scan for later calls."""
        form = Form({}, files=files_to_upload(scan))
        return self._session.ask(HeldScan, "POST", "/v1/scans", form=form)

    def release_scan(self, scan: HeldScan) -> None:
        """Delete a held scan."""
        self._session.send("DELETE", api_path("scans", scan.id), repeatable=False)

    def add_regions(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Add Regions to the library."""
        fields = labelling.model_dump(mode="json", exclude_unset=True)
        form = Form(fields, regions=region_files(regions))
        return self._session.ask(StoredLesions, "POST", "/v1/lesions", form=form).lesions

    def import_regions(self, regions: Sequence[Region], table: Import) -> list[ImportedLesion]:
        """Add those of a table's Regions that are new."""
        fields = table.model_dump(mode="json", exclude_unset=True)
        form = Form(fields, regions=region_files(regions))
        return self._session.ask(ImportedLesions, "PATCH", "/v1/lesions", form=form).lesions

    def lesion_page(self, wanted: LesionFilter, after: int, limit: int) -> StoredLesions:
        """List one page of the library."""
        params = {"after": after, "limit": limit} | wanted.model_dump(exclude_defaults=True)
        return self._session.ask(StoredLesions, "GET", "/v1/lesions", params=params)

    def get_lesion(self, lesion_id: str) -> StoredLesion:
        """Fetch what the library says of one lesion."""
        return self._session.ask(StoredLesion, "GET", api_path("lesions", lesion_id))

    def get_region(self, lesion_id: str) -> Region:
        """Fetch a stored lesion's voxels."""
        response = self._session.send("GET", api_path("lesions", lesion_id, "region"))
        return Region.from_bytes(response.content)

    def relabel_lesion(self, lesion_id: str, labelling: Labelling) -> StoredLesion:
        """Change the fields that `labelling` gives."""
        body = labelling.model_dump(exclude_unset=True)
        return self._session.ask(StoredLesion, "PATCH", api_path("lesions", lesion_id), json=body)

    def erase_lesion(self, lesion_id: str) -> None:
        """Erase a lesion from the library."""
        self._session.send("DELETE", api_path("lesions", lesion_id), repeatable=False)

    def picture(self, address: str) -> bytes:
        """Fetch the PNG at the address that a similar lesion gives."""
        return self._session.send("GET", api_path(*address.split("/")[2:])).content


@contextmanager
def open_remote(connection: Connection) -> Iterator[RemoteGateway]:
    """Connect to a gateway, with connections that last as long as the block."""
    gateway = RemoteGateway(connection, lambda request: http.send(request))
    with httpx.Client(**gateway.http_options) as http:
        yield gateway
