"""The routes that describe the service."""

from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field, JsonValue

from cxr_triage.api.dependencies import requires, services_of
from cxr_triage.inference.manifest import Thresholds
from cxr_triage.inference.session import CPU
from cxr_triage.triage.pipeline import Task, tasks_of
from cxr_triage.triage.prediction import ModelName

router = APIRouter(tags=["Service"])


class Model(ModelName):
    description: str
    default: bool = Field(description="It answers when no model is named, and always sets the priority.")
    labels: tuple[str, ...] = Field(examples=[["covid", "lung_opacity", "normal", "viral_pneumonia"]])
    tasks: list[Task]
    input_size: int = Field(examples=[224])
    provider: str = Field(examples=[CPU])
    thresholds: Thresholds | None
    figures: dict[str, JsonValue] = Field(description="What was measured when it was made.", examples=[{}])


class Models(BaseModel):
    models: list[Model]


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Readiness(BaseModel):
    status: Literal["ready"] = "ready"
    provider: str = Field(description="What ONNX Runtime really runs the default model on.", examples=[CPU])
    workers: int = Field(description="How many films are worked on at once.", examples=[2])


@router.get("/v1/models", summary="List the models", dependencies=[requires()])
async def models(request: Request) -> Models:
    pipeline = services_of(request).pipeline
    return Models(
        models=[
            Model(
                **dict(session.manifest),
                default=session is pipeline.default,
                tasks=tasks_of(session.manifest),
                provider=session.provider,
            )
            for session in pipeline.sessions.values()
        ]
    )


@router.get("/healthz", summary="Is it alive?")
async def healthz() -> Health:
    return Health()


@router.get("/readyz", summary="Is it ready, and on which device?")
async def readyz(request: Request) -> Readiness:
    """The service listens only once its models are warm and its store is open."""
    service = services_of(request)
    return Readiness(provider=service.pipeline.default.provider, workers=service.workers.count)


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
def metrics() -> PlainTextResponse:
    return PlainTextResponse(generate_latest(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
