"""The routes that describe the service."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from cxr_triage.api.dependencies import ServicesDep, requires
from cxr_triage.api.problems import ApiError, problems
from cxr_triage.api.schemas.status import Health, LoadedModel, ModelList, Readiness

# The shared threads may all be waiting for the database, and the metrics matter most just then.
_scrapes = ThreadPoolExecutor(1, thread_name_prefix="metrics")

router = APIRouter(tags=["Service"])


@router.get("/v1/models", summary="List the models", dependencies=[requires()])
async def models(services: ServicesDep) -> ModelList:
    """List the loaded models, with what they look for and what was measured."""
    pipeline = services.pipeline
    sessions = pipeline.sessions.values()
    loaded = [LoadedModel.of(session, default=session is pipeline.default) for session in sessions]
    return ModelList(models=loaded, limits=pipeline.limits)


@router.get("/healthz", summary="Is it alive?")
async def healthz() -> Health:
    """Answer as long as the process does, under overload too."""
    return Health()


@router.get("/readyz", summary="Is it ready, and on which device?", responses=problems("device_failed"))
async def readyz(services: ServicesDep) -> Readiness:
    """Answer once the models are warm, unless the GPU has since failed.

    An outage of the database does not count, since `/v1/predict` works without it.
    """
    if not all(session.is_working for session in services.pipeline.sessions.values()):
        raise ApiError("device_failed")
    return Readiness(
        provider=services.pipeline.default.provider,
        workers=services.workers.count,
        shadow=services.settings.shadow,
    )


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
async def metrics() -> PlainTextResponse:
    """Report the metrics in Prometheus's text format."""
    text = await asyncio.wrap_future(_scrapes.submit(generate_latest))
    return PlainTextResponse(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)
