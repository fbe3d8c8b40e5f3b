"""The library."""

from dataclasses import replace
from typing import Annotated, cast

from anyio.to_thread import run_sync
from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import ConfigDict, Field

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Region
from mvcnet.marks.labellings import table_labellings
from mvcnet.reports.preview import lesion_picture, png
from mvcnet.schema import Labelling, Lesion, StoredLesion, StoredLesions, Text
from mvcnet.schema.added import AddedLesions
from mvcnet.schema.library import Addition, Import, ImportedLesion, ImportedLesions, LesionFilter
from mvcnet.tables import stored_side_mm
from mvcnet_server.api.forms import describe_form
from mvcnet_server.api.routes.context import json_reply, lesion_form, non_json_reply, service_of
from mvcnet_server.service import Service
from mvcnet_server.uploads.submission import ScanChoice, Submission

router = APIRouter(prefix="/v1/lesions", tags=["library"])
LesionId = Annotated[Text, Path()]


class PageQuery(LesionFilter):
    """Which page of the library to list."""

    model_config = ConfigDict(extra="ignore")

    after: int = Field(default=0, ge=0, le=2**53, description="The last reply's `next`")
    limit: int = Field(default=100, ge=1, le=1000)


@router.post(
    "",
    status_code=201,
    response_model=AddedLesions,
    openapi_extra=describe_form(Lesion, ScanChoice, Addition),
)
async def add_lesions(request: Request) -> Response:
    """Add lesions to the library. One that is there already takes the fields that are given."""
    async with lesion_form(request, Addition, stored_side_mm) as form:
        added = await run_sync(_add, service_of(request), form)
    return json_reply(added, 201)


def _add(service: Service, form: Submission[Addition]) -> AddedLesions:
    each = [Labelling(lesion_id=lesion.id) for lesion in form.lesions]
    each = each or table_labellings(form.annotations, service.policy, form.choice.mark_names)
    addition = form.extras.with_each(each)
    return service.add_lesions(cast(Submission[Labelling], replace(form, extras=addition)))


@router.patch(
    "",
    response_model=ImportedLesions,
    openapi_extra=describe_form(Import, file_fields=["regions"]),
)
async def import_lesions(request: Request) -> Response:
    """Add those of a table's regions that are new. It changes no label, and undoes no erasure."""
    service = service_of(request)
    async with lesion_form(request, Import, stored_side_mm) as form:
        imported = await run_sync(_import, service, form)
    return json_reply(ImportedLesions(lesions=imported))


def _import(service: Service, form: Submission[Import]) -> list[ImportedLesion]:
    if not form.regions:
        raise refusal(Code.INVALID_REQUEST, "An import takes regions. Send a scan with POST.")
    return service.library.import_regions(service.decoded_regions(form.regions), form.extras)


@router.get("")
def list_lesions(request: Request, query: Annotated[PageQuery, Query()]) -> StoredLesions:
    """List a page of the library's lesions, and count them all."""
    return service_of(request).library.store.page(query, query.after, query.limit)


@router.get("/{id}")
def get_lesion(request: Request, id: LesionId) -> StoredLesion:
    """Show what the library says of one lesion."""
    return service_of(request).library.store.get(id)


@router.patch("/{id}")
def relabel_lesion(request: Request, id: LesionId, labelling: Labelling) -> StoredLesion:
    """Change a lesion's label, patient key, own id or metadata."""
    return service_of(request).library.relabel(id, labelling)


@router.delete("/{id}", status_code=204)
def erase_lesion(request: Request, id: LesionId) -> None:
    """Erase a lesion, with its voxels and vectors."""
    service_of(request).library.erase(id)


@router.get("/{id}/views.png", **non_json_reply("image/png"))
def lesion_views(request: Request, id: LesionId) -> Response:
    """Draw a stored lesion's nine views."""
    region = Region.from_bytes(service_of(request).library.store.region_bytes(id))
    return Response(png(lesion_picture(region)), media_type="image/png")


@router.get("/{id}/region", **non_json_reply("application/octet-stream"))
def lesion_region(request: Request, id: LesionId) -> Response:
    """The stored voxels, in the format that the `regions` field takes."""
    data = service_of(request).library.store.region_bytes(id)
    return Response(data, media_type="application/octet-stream")
