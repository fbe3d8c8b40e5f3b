"""The model's reference lesions."""

from fastapi import APIRouter, Request, Response

from mvcnet.model.reference import read_picture
from mvcnet.reports.preview import enlarged_picture, png
from mvcnet_server.api.routes.context import non_json_reply, service_of

router = APIRouter(prefix="/v1/reference", tags=["library"])


@router.get("/{number}/views.png", **non_json_reply("image/png"))
def reference_views(request: Request, number: int) -> Response:
    """The nine views of a reference lesion, at the address that a similar lesion gives."""
    small = read_picture(service_of(request).settings.model_repository, number)
    return Response(png(enlarged_picture(small)), media_type="image/png")
