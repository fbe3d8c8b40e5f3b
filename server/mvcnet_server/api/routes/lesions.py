"""The library."""

from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Path, Query, Request, Response

from mvcnet.geometry import Region
from mvcnet.reports.preview import lesion_picture, png
from mvcnet.schema import Labelling, Lesion, StoredLesion, StoredLesions, Text
from mvcnet.tables import stored_side_mm
from mvcnet_server.api.forms import describe_form
from mvcnet_server.api.routes.context import json_reply, lesion_form, non_json_reply, service_of
from mvcnet_server.uploads.submission import ScanChoice

router = APIRouter(prefix="/v1/lesions", tags=["library"])
LesionId = Annotated[Text, Path()]


@router.post(
    "",
    status_code=201,
    response_model=StoredLesions,
    openapi_extra=describe_form(Lesion, ScanChoice, Labelling),
)
async def add_lesions(request: Request) -> Response:
    """Add lesions to the library. One that is there already takes the fields that are given."""
    service = service_of(request)
    async with lesion_form(request, Labelling, stored_side_mm) as form:
        added = await run_sync(service.add_lesions, form)
    return json_reply(StoredLesions(lesions=added), 201)


@router.get("")
def list_lesions(
    request: Request,
    after: Annotated[int, Query(ge=0, le=2**53)] = 0,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    label: Text | None = None,
) -> StoredLesions:
    """List a page of the library, oldest first."""
    return service_of(request).library.store.page(after, limit, label)


@router.get("/{id}")
def get_lesion(request: Request, id: LesionId) -> StoredLesion:
    """Show what the library says of one lesion."""
    return service_of(request).library.store.get(id)


@router.patch("/{id}")
def relabel_lesion(request: Request, id: LesionId, labelling: Labelling) -> StoredLesion:
    """Change a lesion's label, patient key or metadata."""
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
