"""The ASGI application, put together."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from importlib.metadata import version

from fastapi import FastAPI
from starlette.middleware import Middleware

from cxr_triage.api import hospital, predict, status
from cxr_triage.api.body_guard import BodyGuard
from cxr_triage.api.docs import DESCRIPTION, add_docs
from cxr_triage.api.observer import Observer
from cxr_triage.api.origins import OriginGuard
from cxr_triage.api.problems import HANDLERS
from cxr_triage.api.service import Service
from cxr_triage.api.shedder import Shedder
from cxr_triage.settings import Settings
from cxr_triage.triage.pipeline import Pipeline


def create_app(settings: Settings, pipeline: Pipeline) -> FastAPI:
    service = Service(settings, pipeline)
    app = FastAPI(
        title="cxr-triage",
        version=version("cxr-triage"),
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        lifespan=_lifespan,
        # OpenTelemetry would get paths, which hold UIDs, and the words of exceptions.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        middleware=[
            Middleware(BodyGuard, timeout=settings.client_timeout),
            Middleware(Observer),
            Middleware(Shedder, workers=service.workers, routes=predict.router.routes),
            Middleware(OriginGuard, keyless=not settings.api_keys),
        ],
    )
    app.state.service = service
    for router in (predict.router, *hospital.routers, status.router):
        app.include_router(router)
    add_docs(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    with closing(app.state.service.workers):
        async with hospital.lifespan(app):
            yield
