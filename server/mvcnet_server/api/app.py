"""The FastAPI application."""

import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from mvcnet import __version__
from mvcnet.errors import MvcnetError
from mvcnet_server.api import problems
from mvcnet_server.api.middleware.admission import Admission
from mvcnet_server.api.middleware.observing import Observing
from mvcnet_server.api.routes import diagnose, lesions, reference, scans, status
from mvcnet_server.service import Service, open_service
from mvcnet_server.settings import Settings
from mvcnet_server.telemetry import log

_VIEWER = Path(__file__).parents[1] / "viewer"
_VIEWER_POLICY = (
    "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'"
)


def create_app(settings: Settings, scratch: Path) -> FastAPI:
    """Build one worker's application: its routes, the viewer and the middleware."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, Service]]:
        try:
            with open_service(settings, scratch) as service:
                gc.freeze()  # or every collection would walk all that start-up made
                yield {"service": service}
        except MvcnetError as error:  # uvicorn's own line buries the reason in a traceback
            log("cannot start", code=error.code, detail=error.detail)
            raise

    logging.captureWarnings(True)  # pydicom's warnings quote header values
    app = FastAPIOffline(
        title="mvcnet",
        version=__version__,
        summary="CT lesion diagnosis from nine views. For research; not a medical device.",
        redoc_url=None,
        # FastAPI's own OpenTelemetry would export paths, queries and exceptions' messages.
        telemetry=dict.fromkeys(("tracing", "metrics", "logs", "auto_configure"), False),
        lifespan=lifespan,
        redirect_slashes=False,
        responses=problems.DOCUMENTED,
        exception_handlers=dict.fromkeys(
            (HTTPException, RequestValidationError), problems.handle_exception
        ),
        swagger_ui_parameters={"validatorUrl": None, "tryItOutEnabled": True},
    )
    for module in (diagnose, lesions, reference, scans, status):
        app.include_router(module.router)
    app.mount("/viewer", StaticFiles(directory=_VIEWER))

    @app.get("/", include_in_schema=False)
    async def viewer() -> FileResponse:
        return FileResponse(
            _VIEWER / "index.html", headers={"Content-Security-Policy": _VIEWER_POLICY}
        )

    if settings.has_keys:
        _document_keys(app)
    app.add_middleware(Admission, settings=settings)
    if settings.allowed_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=settings.allowed_origins,
            allow_methods=["*"],
            allow_headers=["*"],
        )
    app.add_middleware(Observing)
    return app


def _document_keys(app: FastAPI) -> None:
    generate = app.openapi

    def openapi() -> dict[str, object]:
        document = generate()
        document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        return document | {"security": [{"key": []}]}

    app.openapi = openapi  # type: ignore[method-assign]
