"""Every call of the SDK."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Self
from urllib.parse import quote

import httpx

from mvcnet import pipeline
from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region
from mvcnet.marks import MarkSource, read_marks
from mvcnet.model import ServedModel
from mvcnet.scan import ScanSource
from mvcnet.scan.opening import files_to_upload, scan_files
from mvcnet.schema import (
    Diagnosis,
    Extra,
    HeldScan,
    Labelling,
    Lesion,
    Options,
    PacsRequest,
    Source,
    StoredLesion,
    StoredLesions,
)
from mvcnet.tables import stored_side_mm
from mvcnet_client.form import Form, region_files
from mvcnet_client.remote_examiner import RemoteExaminer
from mvcnet_client.session import DEFAULT_URL, Session, http_options


class Client:
    """A connection to a gateway. Threads may share one.

    `api_key` defaults to MVCNET_API_KEY. The timeout bounds each wait for the network.

    >>> with Client("http://localhost:8080") as client:
    ...     client.model()
    """

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout_seconds: float = 300,
        retries: int = 3,
        ca_file: str | None = None,
    ) -> None:
        self._connect(Session(url, api_key, timeout_seconds, retries, self._send))
        self._http = httpx.Client(**http_options(self._session.url, ca_file))

    def _connect(self, session: Session) -> None:
        self._session = session
        self.examiner = RemoteExaminer(session)  # for `mvcnet.pipeline`

    def _send(self, request: httpx.Request) -> httpx.Response:
        return self._http.send(request)

    def close(self) -> None:
        """Close the connections. Leaving a `with` block does this too.

        >>> client.close()
        """
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def model(self) -> ServedModel:
        """Fetch the served model's manifest, and what runs where.

        >>> manifest = client.model()
        >>> manifest.classes
        """
        return self.examiner.fetch_manifest()

    def diagnose(
        self,
        scan: "ScanSource | HeldScan",
        lesions: Lesion | Sequence[Lesion] = (),
        *,
        annotations: "MarkSource | None" = None,
        diameter_mm: float | None = None,
        series_uid: str | None = None,
        upload: bool = False,
        similar: int = 5,
        include: Sequence[Extra] = (),
        similar_label: str | None = None,
        similar_source: Source | None = None,
        similar_min_diameter_mm: float | None = None,
        similar_max_diameter_mm: float | None = None,
        patient_key: str | None = None,
    ) -> Diagnosis:
        """Diagnose `lesions` of a scan, or those that the `annotations` files mark.

        The scan is read where it lies, and only the voxels around each lesion are sent, unless
        `upload` is true. `diameter_mm` serves marks that have no size. `similar` neighbours come
        back for each lesion: those that pass the `similar_*` filters and are not `patient_key`'s.

        >>> lesion = Lesion(center_lps_mm=(-78, 18, 22), diameter_mm=22)
        >>> result = client.diagnose("ct.zip", lesion, similar=3, include=["preview"])
        >>> result.lesions[0].probabilities
        """
        options = Options(
            similar=similar,
            include=include,  # type: ignore[arg-type]  # pydantic takes any sequence
            similar_label=similar_label,
            similar_source=similar_source,
            similar_min_diameter_mm=similar_min_diameter_mm,
            similar_max_diameter_mm=similar_max_diameter_mm,
            patient_key=patient_key,
        )
        if upload or isinstance(scan, HeldScan):
            fields = options.model_dump(exclude_defaults=True)
            fields |= {"series_uid": series_uid, "diameter_mm": diameter_mm}
            form = _whole_scan_form(scan, _listed(lesions), annotations, fields)
            return self._session.ask(Diagnosis, "POST", "/v1/diagnose", form=form)
        targets = _targets(lesions, annotations, diameter_mm)
        return pipeline.diagnose(self.examiner, scan, targets, options, series_uid).as_reply()

    def diagnose_regions(self, regions: Sequence[Region], options: Options) -> Diagnosis:
        """Diagnose Regions that are already cut, from any scans.

        >>> from mvcnet.schema import Options
        >>> client.diagnose_regions([region], Options(similar=3))
        """
        return self.examiner.post_regions(regions, options)

    def diagnose_in_pacs(
        self,
        name: str,
        *,
        study_uid: str,
        series_uid: str,
        lesions: Lesion | Sequence[Lesion] = (),
        annotation_uid: str | None = None,
        diameter_mm: float | None = None,
        store_report: bool = False,
        similar: int = 5,
        include: Sequence[Extra] = (),
        similar_label: str | None = None,
        similar_source: Source | None = None,
        similar_min_diameter_mm: float | None = None,
        similar_max_diameter_mm: float | None = None,
        patient_key: str | None = None,
    ) -> Diagnosis:
        """Have the gateway diagnose a series in the PACS that its settings call `name`.

        Give `lesions`, or the `annotation_uid` of a mark in the same study. `store_report` sends
        the report back to the PACS. The other keywords are those of `diagnose`.

        >>> client.diagnose_in_pacs("main", study_uid="1.2.3", series_uid="1.2.4", lesions=lesion)
        """
        request = PacsRequest(
            study_uid=study_uid,
            series_uid=series_uid,
            lesions=tuple(_listed(lesions)),
            annotation_uid=annotation_uid,
            diameter_mm=diameter_mm,
            store_report=store_report,
            similar=similar,
            include=include,  # type: ignore[arg-type]  # pydantic takes any sequence
            similar_label=similar_label,
            similar_source=similar_source,
            similar_min_diameter_mm=similar_min_diameter_mm,
            similar_max_diameter_mm=similar_max_diameter_mm,
            patient_key=patient_key,
        )
        body = request.model_dump(mode="json", exclude_defaults=True)
        return self._session.ask(Diagnosis, "POST", _path("pacs", name, "diagnose"), json=body)

    def hold_scan(self, scan: ScanSource) -> HeldScan:
        """Upload a whole scan once. The result stands for it in `diagnose` until it expires.

        >>> held = client.hold_scan("ct.zip")
        >>> client.diagnose(held, lesion)
        """
        form = Form({}, files=files_to_upload(scan))
        return self._session.ask(HeldScan, "POST", "/v1/scans", form=form)

    def release_scan(self, scan: HeldScan) -> None:
        """Delete a held scan from the gateway before it expires.

        >>> client.release_scan(held)
        """
        self._session.send("DELETE", _path("scans", scan.id), repeatable=False)

    def add_lesions(
        self,
        scan: ScanSource,
        lesions: Lesion | Sequence[Lesion] = (),
        *,
        annotations: "MarkSource | None" = None,
        diameter_mm: float | None = None,
        series_uid: str | None = None,
        label: str | None = None,
        patient_key: str | None = None,
        metadata: dict[str, Any] | None = None,
    ) -> list[StoredLesion]:
        """Add lesions of a scan to the site's library. They are named as for `diagnose`.

        A lesion that is there already takes the `label`, `patient_key` or `metadata` given.

        >>> (stored,) = client.add_lesions("ct.zip", lesion, label="hamartoma", patient_key="p7")
        """
        fields: dict[str, Any] = {"label": label, "patient_key": patient_key, "metadata": metadata}
        labelling = Labelling(**{name: v for name, v in fields.items() if v is not None})
        targets = _targets(lesions, annotations, diameter_mm)
        cut = pipeline.cut_lesions(scan, targets, stored_side_mm, series_uid)
        return self.add_regions(cut.regions, labelling)

    def add_regions(self, regions: Sequence[Region], labelling: Labelling) -> list[StoredLesion]:
        """Add Regions that are already cut to the site's library.

        >>> from mvcnet.schema import Labelling
        >>> client.add_regions([region], Labelling(label="hamartoma"))
        """
        form = Form(labelling.model_dump(exclude_unset=True), regions=region_files(regions))
        return self._session.ask(StoredLesions, "POST", "/v1/lesions", form=form).lesions

    def list_lesions(self, label: str | None = None) -> list[StoredLesion]:
        """List the site's lesions, or those with one label, oldest first.

        >>> hamartomas = client.list_lesions("hamartoma")
        """
        found: list[StoredLesion] = []
        after: int | None = 0
        while after is not None:
            params = {"after": after, "limit": 1000} | ({"label": label} if label else {})
            page = self._session.ask(StoredLesions, "GET", "/v1/lesions", params=params)
            found += page.lesions
            after = page.next
        return found

    def get_lesion(self, lesion_id: str) -> StoredLesion:
        """Fetch what the library says of one lesion.

        >>> stored = client.get_lesion(stored.id)
        """
        return self._session.ask(StoredLesion, "GET", _path("lesions", lesion_id))

    def get_region(self, lesion_id: str) -> Region:
        """Fetch the voxels that the library keeps of one lesion.

        >>> region = client.get_region(stored.id)
        """
        response = self._session.send("GET", _path("lesions", lesion_id, "region"))
        return Region.from_bytes(response.content)

    def relabel_lesion(
        self,
        lesion_id: str,
        *,
        label: str | EllipsisType | None = ...,
        patient_key: str | EllipsisType | None = ...,
        metadata: dict[str, Any] | EllipsisType = ...,
    ) -> StoredLesion:
        """Change what the library says of a lesion. What is left out stays, and None clears.

        >>> client.relabel_lesion(stored.id, label="carcinoid", patient_key=None)
        """
        fields: dict[str, Any] = {"label": label, "patient_key": patient_key, "metadata": metadata}
        labelling = Labelling(**{name: v for name, v in fields.items() if v is not ...})
        body = labelling.model_dump(exclude_unset=True)
        return self._session.ask(StoredLesion, "PATCH", _path("lesions", lesion_id), json=body)

    def erase_lesion(self, lesion_id: str) -> None:
        """Erase a lesion, with its voxels and vectors, from the library.

        >>> client.erase_lesion(stored.id)
        """
        self._session.send("DELETE", _path("lesions", lesion_id), repeatable=False)


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _listed(lesions: Lesion | Sequence[Lesion]) -> Sequence[Lesion]:
    return [lesions] if isinstance(lesions, Lesion) else lesions


def _targets(
    lesions: Lesion | Sequence[Lesion], annotations: "MarkSource | None", diameter_mm: float | None
) -> pipeline.Targets:
    if annotations is None:
        return _listed(lesions)
    if lesions:
        raise refusal(Code.INVALID_REQUEST, "Give either lesions or annotations, not both.")
    return read_marks(annotations, diameter_mm)


def _whole_scan_form(
    scan: "ScanSource | HeldScan",
    lesions: Sequence[Lesion],
    annotations: "MarkSource | None",
    fields: dict[str, Any],
) -> Form:
    fields["lesions"] = [lesion.model_dump(exclude_none=True) for lesion in lesions] or None
    marks = [] if annotations is None else list(scan_files(annotations))
    if isinstance(scan, HeldScan):
        return Form(fields | {"scan_id": scan.id}, annotations=marks)
    return Form(fields, annotations=marks, files=files_to_upload(scan))
