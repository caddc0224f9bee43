"""What the routes share."""

from fastapi import Request

from cxr_triage.api.workers import Workers
from cxr_triage.imaging import decode
from cxr_triage.metrics import FILMS, STAGE_SECONDS
from cxr_triage.runtime.startup import count_workers
from cxr_triage.settings import MIB, Settings
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.pipeline import Pipeline, Task


class Service:
    def __init__(self, settings: Settings, pipeline: Pipeline) -> None:
        self.settings, self.pipeline = settings, pipeline
        self.workers = Workers(
            count_workers(settings, pipeline),
            max_queue=settings.max_queue,
            max_bytes=settings.max_buffered_mib * MIB,
        )

    def assess(self, content: bytes, *, task: Task | None = None, model: str | None = None) -> Assessment:
        """The pipeline, timed and counted. It blocks, so it belongs inside `workers.run`."""
        with STAGE_SECONDS.labels("decode").time():
            film = decode(content)
        with STAGE_SECONDS.labels("infer").time():
            assessment = self.pipeline.assess(film, task=task, model=model)
        FILMS.labels(assessment.priority).inc()
        return assessment


def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service
