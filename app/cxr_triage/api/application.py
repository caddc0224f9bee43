"""The ASGI application: routes and middleware around the services."""

import asyncio
from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.middleware import Middleware

from cxr_triage.api.dependencies import refuse_unknown_parameters
from cxr_triage.api.middleware import (
    AccessLogMiddleware,
    BodyLimitMiddleware,
    LoadSheddingMiddleware,
    SameOriginMiddleware,
)
from cxr_triage.api.openapi import DESCRIPTION, add_docs
from cxr_triage.api.problems import EXCEPTION_HANDLERS
from cxr_triage.api.routes import audit, deliveries, monitoring, page, predict, status, stow, worklist
from cxr_triage.runtime.services import Services

ROUTERS = (
    predict.router,
    stow.router,
    worklist.router,
    deliveries.router,
    monitoring.router,
    page.router,
    status.router,
    audit.router,
)


def create_app(services: Services) -> FastAPI:
    """Return the application. The caller starts and stops the services."""
    app = FastAPI(
        title="cxr-triage",
        version=version("cxr-triage"),
        description=DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        # OpenTelemetry would get paths, which hold UIDs, and the words of exceptions.
        telemetry={"tracing": False, "metrics": False, "logs": False},
        exception_handlers=EXCEPTION_HANDLERS,
        generate_unique_id_function=lambda route: route.name,
        dependencies=[Depends(refuse_unknown_parameters)],
        middleware=[
            Middleware(BodyLimitMiddleware, timeout=services.settings.client_timeout),
            Middleware(AccessLogMiddleware),
            Middleware(LoadSheddingMiddleware, workers=services.workers, routes=predict.router.routes),
            Middleware(SameOriginMiddleware, keyless=not services.settings.api_keys),
        ],
    )
    app.state.services = services
    app.state.upload_turn = asyncio.Lock()
    for router in ROUTERS:
        app.include_router(router)
    add_docs(app, services.pipeline)
    return app
