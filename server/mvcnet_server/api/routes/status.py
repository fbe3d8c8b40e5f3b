"""The model, the probes and the metrics."""

import asyncio
import os

import prometheus_client
from fastapi import APIRouter, Request, Response
from prometheus_client.multiprocess import MultiProcessCollector

from mvcnet.model import ServedModel
from mvcnet_server.api.routes.context import non_json_reply, service_of

router = APIRouter(tags=["status"])
_NO_KEY: dict[str, object] = {"security": []}


@router.get("/v1/model")
async def get_model(request: Request) -> ServedModel:
    """Describe the served model, and what runs where."""
    return service_of(request).served_model()


@router.get("/healthz", openapi_extra=_NO_KEY)
async def health() -> dict[str, str]:
    """Say that the process is alive."""
    return {"status": "alive"}


@router.get("/readyz", openapi_extra=_NO_KEY)
async def readiness(request: Request) -> dict[str, str]:
    """Say whether requests can be served: 503 while Triton or the database is away."""
    # asyncio's threads are not the ones that busy requests wait for.
    await asyncio.to_thread(service_of(request).check_ready)
    return {"status": "ready"}


@router.get("/metrics", **non_json_reply("text/plain"))
async def metrics() -> Response:
    """Give the metrics of all workers, for Prometheus."""
    registry = prometheus_client.REGISTRY
    if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
        registry = prometheus_client.CollectorRegistry()
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return Response(
        prometheus_client.generate_latest(registry),
        media_type=prometheus_client.CONTENT_TYPE_LATEST,
    )
