"""Held scans, their slices, and the synthetic sample."""

from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Request, Response

from mvcnet.errors import Code, refusal
from mvcnet.reports.preview import lesion_picture, picture_side_mm, png
from mvcnet.schema import Coordinate, Diameter, HeldScan, Lesion, Text
from mvcnet_server.api.forms import describe_form
from mvcnet_server.api.middleware.access import key_number
from mvcnet_server.api.multipart_body import receive
from mvcnet_server.api.routes.context import non_json_reply, service_of
from mvcnet_server.uploads.held_marks import PlacedMarks, place_marks
from mvcnet_server.uploads.slices import Plane, ScanGeometry, cut_slice, geometry_of

router = APIRouter(prefix="/v1", tags=["held scans"])


@router.post("/scans", status_code=201, openapi_extra=describe_form(file_fields=["files"]))
async def hold_scan(
    request: Request,
    with_marks: Annotated[bool, Query(description="Set the mark files among them aside")] = False,
) -> HeldScan:
    """Upload once, then pass the id as `scan_id`."""
    service = service_of(request)
    with service.held.receiving() as spool:
        upload = await receive(request, spool, service.policy.limits)
        if upload.fields or not 0 < len(upload.files["files"]) == len(upload.extents):
            raise refusal(
                Code.INVALID_REQUEST, "Send the scan in the field files, and no other field."
            )
        owner = key_number(request.scope)
        held = await run_sync(service.held.keep, spool, upload.extents, owner, with_marks)
    if await request.is_disconnected():  # nobody will learn its id, so nobody could delete it
        await run_sync(service.held.delete, held.id)
    return held


@router.get("/scans/{id}")
def describe_scan(request: Request, id: str) -> HeldScan:
    """Say again what a held upload has in it."""
    return service_of(request).held.describe(id)


@router.delete("/scans/{id}", status_code=204)
def release_scan(request: Request, id: str) -> None:
    """Delete a held scan before it expires."""
    service_of(request).held.delete(id)


@router.get("/scans/{id}/geometry")
def scan_geometry(request: Request, id: str, series_uid: Text | None = None) -> ScanGeometry:
    """Say where a held scan lies, and how large its slices are."""
    return geometry_of(service_of(request).held.scan(id, series_uid))


@router.get("/scans/{id}/slice", **non_json_reply("application/octet-stream"))
def scan_slice(
    request: Request,
    id: str,
    plane: Plane,
    position_mm: Annotated[Coordinate, Query(description="The plane's z, y or x, in LPS")],
    series_uid: Text | None = None,
) -> Response:
    """Cut one slice: HU as little-endian int16, row by row, at the geometry's size.

    Where images are missing or damaged, it holds -32768.
    """
    pixels = cut_slice(service_of(request).held, id, series_uid, plane, position_mm)
    return Response(pixels.tobytes(), media_type="application/octet-stream")


@router.get("/scans/{id}/views.png", **non_json_reply("image/png"))
def scan_views(
    request: Request,
    id: str,
    x_mm: Coordinate,
    y_mm: Coordinate,
    z_mm: Coordinate,
    diameter_mm: Diameter | None = None,
    series_uid: Text | None = None,
) -> Response:
    """Draw the nine views at a point in LPS, as those of a similar lesion are drawn."""
    lesion = Lesion(center_lps_mm=(x_mm, y_mm, z_mm), diameter_mm=diameter_mm)
    _, (region,) = service_of(request).held.scan(id, series_uid).cut([lesion], picture_side_mm)
    return Response(png(lesion_picture(region)), media_type="image/png")


@router.get("/scans/{id}/marks", response_model_exclude_none=True)
def scan_marks(
    request: Request,
    id: str,
    series_uid: Text | None = None,
    marks_id: Annotated[Text | None, Query(description="Another upload, for its marks")] = None,
) -> PlacedMarks:
    """Turn the mark files that `with_marks` set aside into lesions of a held scan."""
    held = service_of(request).held
    return place_marks(held, marks_id or id, held.scan(id, series_uid))


@router.get("/sample.zip", **non_json_reply("application/zip"))
def sample_scan() -> Response:
    """A synthetic chest series. X-Lesion is one of its nodules, as JSON."""
    from mvcnet_server.demo.synthetic import NODULES, chest_zip

    headers = {"X-Lesion": NODULES[0].model_dump_json(exclude_none=True)}
    return Response(chest_zip(), headers=headers, media_type="application/zip")
