"""Held scans, their slices, and the synthetic sample."""

from typing import Annotated

from anyio.to_thread import run_sync
from fastapi import APIRouter, Query, Request, Response

from mvcnet.errors import Code, refusal
from mvcnet.schema import Coordinate, HeldScan, Text
from mvcnet_server.api.forms import describe_form
from mvcnet_server.api.middleware.access import key_number
from mvcnet_server.api.multipart_body import receive
from mvcnet_server.api.routes.context import non_json_reply, service_of
from mvcnet_server.uploads.slices import Plane, ScanGeometry, cut_slice, geometry_of

router = APIRouter(prefix="/v1", tags=["held scans"])


@router.post("/scans", status_code=201, openapi_extra=describe_form(file_fields=["files"]))
async def hold_scan(request: Request) -> HeldScan:
    """Upload once, then pass the id as `scan_id`."""
    service = service_of(request)
    with service.held.receiving() as spool:
        upload = await receive(request, spool, service.policy.limits)
        if upload.fields or not 0 < len(upload.files["files"]) == len(upload.extents):
            raise refusal(
                Code.INVALID_REQUEST, "Send the scan in the field files, and no other field."
            )
        return await run_sync(service.held.keep, spool, upload.extents, key_number(request.scope))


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
    """Cut one slice: HU as little-endian int16, row by row, at the geometry's size."""
    pixels = cut_slice(service_of(request).held, id, series_uid, plane, position_mm)
    return Response(pixels.tobytes(), media_type="application/octet-stream")


@router.get("/sample.zip", **non_json_reply("application/zip"))
def sample_scan() -> Response:
    """A synthetic chest series. X-Lesion is one of its nodules, as JSON."""
    from mvcnet_server.demo.synthetic import NODULES, chest_zip

    headers = {"X-Lesion": NODULES[0].model_dump_json(exclude_none=True)}
    return Response(chest_zip(), headers=headers, media_type="application/zip")
