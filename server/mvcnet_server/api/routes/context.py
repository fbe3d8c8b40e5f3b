"""What the routes share: the service, the form that names lesions, and JSON replies."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel

from mvcnet.errors import MvcnetError
from mvcnet.geometry import CubeSide
from mvcnet.schema import Input
from mvcnet_server.api.forms import parse_form, parse_lesions
from mvcnet_server.api.multipart_body import Fields, receive
from mvcnet_server.service import Service
from mvcnet_server.uploads.sieve import Sieve
from mvcnet_server.uploads.spool import Spool
from mvcnet_server.uploads.submission import Submission


def service_of(request: Request) -> Service:
    """The service of the worker that took this request."""
    service: Service = request.state.service
    return service


def json_reply(model: BaseModel, status: int = 200) -> Response:
    """Answer with a model as JSON, which FastAPI would validate a second time."""
    return Response(model.model_dump_json(), status, media_type="application/json")


@asynccontextmanager
async def lesion_form[Extras: Input](
    request: Request, extras: type[Extras], side_mm: CubeSide
) -> AsyncIterator[Submission[Extras]]:
    """Receive a form that names lesions. Its files last until the block ends."""
    policy = service_of(request).policy

    def sieve_for(fields: Fields) -> Sieve | None:
        try:
            lesions = parse_lesions(fields, policy.limits)
        except MvcnetError:  # the rest of the lesion may follow the files
            return None
        return Sieve(lesions, side_mm) if lesions else None

    # A file without a name leaves nothing behind, however the process ends.
    with closing(Spool(lambda: tempfile.TemporaryFile(dir=policy.scratch_dir))) as spool:
        yield parse_form(
            await receive(request, spool, policy.limits, sieve_for), extras, policy.limits
        )


def non_json_reply(media_type: str) -> dict[str, Any]:
    """The arguments that describe a route whose reply is not JSON."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}
