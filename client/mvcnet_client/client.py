"""The SDK's connection, and its calls that diagnose."""

from collections.abc import Sequence
from typing import Any, Self

import httpx

from mvcnet import pipeline
from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region
from mvcnet.marks import Marks, MarkSource
from mvcnet.model import ServedModel
from mvcnet.scan import ScanSource
from mvcnet.scan.opening import files_to_upload
from mvcnet.schema import (
    Diagnosis,
    Extra,
    HeldScan,
    Lesion,
    MarkChoice,
    Options,
    PacsRequest,
    Source,
)
from mvcnet_client.call_arguments import api_path, listed, targets_of
from mvcnet_client.form import Form
from mvcnet_client.library_calls import LibraryCalls
from mvcnet_client.remote_examiner import RemoteExaminer
from mvcnet_client.session import DEFAULT_URL, Session, http_options


class Client(LibraryCalls):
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
        mark_names: Sequence[str] = (),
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
        `upload` is true. `mark_names` picks marks by name, and `diameter_mm` serves marks that have
        no size. `similar` neighbours come back for each lesion: those that pass the `similar_*`
        filters and are not `patient_key`'s.

        A point anywhere in a lesion is enough, since the shipped model outlines and measures it.

        >>> lesion = Lesion(center_lps_mm=(-78, 18, 22))
        >>> result = client.diagnose("ct.zip", lesion, similar=3, include=["preview"])
        >>> result.lesions[0].probabilities
        >>> result.lesions[0].measured.volume_mm3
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
        choice = MarkChoice(mark_names=mark_names)  # type: ignore[arg-type]  # likewise
        choice.check_marks_given(annotations is not None)
        if upload or isinstance(scan, HeldScan):
            fields = options.model_dump(exclude_defaults=True)
            fields |= {"series_uid": series_uid, "diameter_mm": diameter_mm, **dict(choice)}
            form = _whole_scan_form(scan, listed(lesions), annotations, fields)
            return self._session.ask(Diagnosis, "POST", "/v1/diagnose", form=form)
        targets = targets_of(lesions, annotations, diameter_mm)
        if isinstance(targets, Marks):
            targets = targets.picked(choice.mark_names)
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
        mark_names: Sequence[str] = (),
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
            lesions=tuple(listed(lesions)),
            annotation_uid=annotation_uid,
            mark_names=mark_names,  # type: ignore[arg-type]  # pydantic takes any sequence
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
        return self._session.ask(Diagnosis, "POST", api_path("pacs", name, "diagnose"), json=body)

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
        self._session.send("DELETE", api_path("scans", scan.id), repeatable=False)


def _whole_scan_form(
    scan: "ScanSource | HeldScan",
    lesions: Sequence[Lesion],
    annotations: "MarkSource | None",
    fields: dict[str, Any],
) -> Form:
    fields["lesions"] = [lesion.model_dump(exclude_none=True) for lesion in lesions] or None
    if isinstance(annotations, Marks):
        raise refusal(Code.INVALID_REQUEST, "To upload annotations, give their files.")
    marks = [] if annotations is None else files_to_upload(annotations)
    if isinstance(scan, HeldScan):
        return Form(fields | {"scan_id": scan.id}, annotations=marks)
    return Form(fields, annotations=marks, files=files_to_upload(scan))
