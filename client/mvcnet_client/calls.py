"""Every call of the SDK, each written once as a flow."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import quote

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Region
from mvcnet.marks import MarkSource, read_marks
from mvcnet.model import ServedModel
from mvcnet.pipeline import Cut, Targets, cut_lesions, for_regions
from mvcnet.scan import ScanSource
from mvcnet.scan.opening import files_to_upload, scan_files
from mvcnet.schema import (
    Diagnosis,
    HeldScan,
    Labelling,
    Lesion,
    Options,
    PacsRequest,
    StoredLesion,
    StoredLesions,
)
from mvcnet.tables import stored_side_mm
from mvcnet_client.form import Form, region_files
from mvcnet_client.session import Flow, Session

Lesions: TypeAlias = Lesion | Sequence[Lesion]


def model(session: Session) -> Flow[ServedModel]:
    """The served model's manifest, and what runs where."""
    session.known_model = yield from session.ask(ServedModel, "GET", "/v1/model")
    return session.known_model


def diagnose(
    session: Session,
    /,
    scan: "ScanSource | HeldScan",
    lesions: Lesions = (),
    *,
    annotations: "MarkSource | None" = None,
    diameter_mm: float | None = None,
    series_uid: str | None = None,
    upload: bool = False,
    **options: Any,
) -> Flow[Diagnosis]:
    """Diagnose `lesions`, or those that the `annotations` files mark.

    The scan is read where it lies, and only the voxels around each lesion are sent, unless
    `upload` is true. `options` are `similar`, `include`, `patient_key` and the `similar_*` filters.
    """
    wanted = Options(**options)
    if upload or isinstance(scan, HeldScan):
        fields = {"series_uid": series_uid, "diameter_mm": diameter_mm, **_fields(wanted)}
        form = yield partial(_whole_form, scan, _listed(lesions), annotations, fields)
        return (yield from session.ask(Diagnosis, "POST", "/v1/diagnose", form=form))
    targets = yield from _targets(lesions, annotations, diameter_mm)

    def attempt(manifest: ServedModel) -> Flow[tuple[Cut, Diagnosis]]:
        side_mm, with_report = manifest.views.cube_side_mm, "report" in wanted.include
        cut = yield partial(cut_lesions, scan, targets, side_mm, series_uid, with_report)
        return cut, (yield from diagnose_regions(session, cut.regions, wanted))

    manifest = session.known_model or (yield from model(session))
    try:
        cut, diagnosis = yield from attempt(manifest)
    except MvcnetError as error:
        if error.code != Code.REGION_TOO_SMALL:
            raise
        manifest = yield from model(session)  # the gateway has changed its model
        cut, diagnosis = yield from attempt(manifest)
    if cut.images and diagnosis.model.fingerprint != manifest.fingerprint:
        manifest = yield from model(session)
    complete: Diagnosis = yield partial(cut.complete, diagnosis, manifest)
    return complete


def diagnose_regions(
    session: Session, regions: Sequence[Region], options: Options
) -> Flow[Diagnosis]:
    """Diagnose regions that are already cut, from any scans."""
    form = Form(_fields(for_regions(options)), regions=region_files(regions))
    return (yield from session.ask(Diagnosis, "POST", "/v1/diagnose", form=form))


def diagnose_in_pacs(session: Session, /, name: str, **request: Any) -> Flow[Diagnosis]:
    """Have the gateway fetch `study_uid` and `series_uid` from a PACS in its settings."""
    request["lesions"] = _listed(request.get("lesions", ()))
    body = PacsRequest(**request).model_dump(mode="json", exclude_defaults=True)
    return (yield from session.ask(Diagnosis, "POST", _path("pacs", name, "diagnose"), json=body))


def hold_scan(session: Session, scan: ScanSource) -> Flow[HeldScan]:
    """Upload a whole scan once. The result stands for it in `diagnose` until it expires."""
    form = Form({}, files=(yield partial(files_to_upload, scan)))
    return (yield from session.ask(HeldScan, "POST", "/v1/scans", form=form))


def release_scan(session: Session, scan: HeldScan) -> Flow[None]:
    yield from session.send("DELETE", _path("scans", scan.id), repeatable=False)


def add_lesions(
    session: Session,
    /,
    scan: ScanSource,
    lesions: Lesions = (),
    *,
    annotations: "MarkSource | None" = None,
    diameter_mm: float | None = None,
    series_uid: str | None = None,
    **labelling: Any,
) -> Flow[list[StoredLesion]]:
    """Add lesions to the library, with `label`, `patient_key` and `metadata`."""
    facts = Labelling(**labelling)
    targets = yield from _targets(lesions, annotations, diameter_mm)
    cut = yield partial(cut_lesions, scan, targets, stored_side_mm, series_uid)
    return (yield from add_regions(session, cut.regions, facts))


def add_regions(
    session: Session, regions: Sequence[Region], labelling: Labelling
) -> Flow[list[StoredLesion]]:
    form = Form(labelling.model_dump(exclude_unset=True), regions=region_files(regions))
    return (yield from session.ask(StoredLesions, "POST", "/v1/lesions", form=form)).lesions


def list_lesions(session: Session, label: str | None = None) -> Flow[list[StoredLesion]]:
    """All the site's lesions, oldest first."""
    found: list[StoredLesion] = []
    after: int | None = 0
    while after is not None:
        params = {"after": after, "limit": 1000} | ({"label": label} if label else {})
        page = yield from session.ask(StoredLesions, "GET", "/v1/lesions", params=params)
        found += page.lesions
        after = page.next
    return found


def get_lesion(session: Session, lesion_id: str) -> Flow[StoredLesion]:
    return (yield from session.ask(StoredLesion, "GET", _path("lesions", lesion_id)))


def get_region(session: Session, lesion_id: str) -> Flow[Region]:
    response = yield from session.send("GET", _path("lesions", lesion_id, "region"))
    return Region.from_bytes(response.content)


def relabel_lesion(session: Session, /, lesion_id: str, **labelling: Any) -> Flow[StoredLesion]:
    """Change `label`, `patient_key` or `metadata`; None clears the first two."""
    body = Labelling(**labelling).model_dump(exclude_unset=True)
    return (yield from session.ask(StoredLesion, "PATCH", _path("lesions", lesion_id), json=body))


def erase_lesion(session: Session, lesion_id: str) -> Flow[None]:
    yield from session.send("DELETE", _path("lesions", lesion_id), repeatable=False)


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="").replace(".", "%2E") for part in parts)


def _fields(options: Options) -> dict[str, Any]:
    return options.model_dump(exclude_defaults=True)


def _listed(lesions: Lesions) -> Sequence[Lesion]:
    return [lesions] if isinstance(lesions, Lesion) else lesions


def _targets(
    lesions: Lesions, annotations: "MarkSource | None", diameter_mm: float | None
) -> Flow[Targets]:
    if annotations is None:
        return _listed(lesions)
    if lesions:
        raise refusal(Code.INVALID_REQUEST, "Give either lesions or annotations, not both.")
    marks: Targets = yield partial(read_marks, annotations, diameter_mm)
    return marks


def _whole_form(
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
