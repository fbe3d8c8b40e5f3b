"""Diagnosis of an upload, and of a series in a PACS."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager

from anyio.to_thread import run_sync
from fastapi import APIRouter, FastAPI, Request, Response

from mvcnet.schema import Diagnosis, Lesion, Options, PacsRequest
from mvcnet_server.api.forms import describe_form
from mvcnet_server.api.middleware.access import check_may_write
from mvcnet_server.api.routes.context import json_reply, lesion_form, service_of
from mvcnet_server.settings import load_settings
from mvcnet_server.uploads.submission import ScanChoice


@asynccontextmanager
async def _probing_each_pacs(_: FastAPI) -> AsyncIterator[None]:
    archives = load_settings().pacs
    with ExitStack() as cleanup:
        if archives:  # a gateway without one does not load pydicom at its start
            from mvcnet_server.pacs.dicomweb import probing

            cleanup.enter_context(probing(archives))
        yield


router = APIRouter(tags=["diagnosis"], lifespan=_probing_each_pacs)


@router.post(
    "/v1/diagnose",
    response_model=Diagnosis,
    openapi_extra=describe_form(Lesion, ScanChoice, Options),
)
async def diagnose(request: Request) -> Response:
    """Embeddings, class probabilities and similar lesions, for each lesion of one scan."""
    service = service_of(request)
    async with lesion_form(request, Options, service.engine.manifest.widest_side_mm) as form:
        return json_reply(await run_sync(service.diagnose, form))


@router.post("/v1/pacs/{name}/diagnose", response_model=Diagnosis)
def diagnose_in_pacs(request: Request, name: str, body: PacsRequest) -> Response:
    """Diagnose a series in a PACS, fetching only the instances that the lesions touch."""
    from mvcnet_server.pacs.dicomweb import diagnose_in_pacs

    if body.store_report:
        check_may_write(request.scope)
    return json_reply(diagnose_in_pacs(service_of(request), name, body))
