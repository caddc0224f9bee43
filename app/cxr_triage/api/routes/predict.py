"""The routes that assess one film and store nothing."""

import asyncio
import base64
from collections.abc import Callable

from fastapi import APIRouter, Request, Response
from starlette.requests import ClientDisconnect

from cxr_triage.api.body import FILM_UPLOAD, read_film
from cxr_triage.api.dependencies import requires, services_of
from cxr_triage.api.problems import FILM_CODES, problems
from cxr_triage.api.schemas.predict import DicomResult, OverlayQuery, PredictQuery, PredictResponse
from cxr_triage.delivery.dicom.objects import result_objects
from cxr_triage.imaging import data_url
from cxr_triage.metrics import STAGE_SECONDS
from cxr_triage.triage.assessment import Assessment

_CODES = (*FILM_CODES, "unknown_model", "unsupported_task", "unknown_class")

router = APIRouter(prefix="/v1", tags=["Films"], dependencies=[requires()])


@router.post(
    "/predict",
    summary="Assess a film",
    response_model=PredictResponse,
    response_description="The prediction.",
    responses=problems(*_CODES, "not_dicom"),
    openapi_extra=FILM_UPLOAD | PredictQuery.as_openapi(),
)
async def predict(request: Request) -> Response:
    """Say what the film shows, how soon it should be read, and where the model looked."""
    query = PredictQuery.of(request)

    def present(assessment: Assessment, content: bytes) -> Response:
        answer = PredictResponse.of(assessment, explain=query.explain)
        if query.overlay or query.dicom:
            picture = assessment.overlay(explain=query.explain)
            answer.overlay = data_url("jpeg", picture) if query.overlay else None
            answer.dicom = _dicom_results(request, content, assessment, picture) if query.dicom else None
        return Response(answer.model_dump_json(exclude_none=True), media_type="application/json")

    return await _assess(request, query, present)


@router.post(
    "/overlay",
    summary="See where the model looked",
    response_class=Response,
    response_description="The overlay.",
    responses={
        200: {"content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}},
        **problems(*_CODES),
    },
    openapi_extra=FILM_UPLOAD | OverlayQuery.as_openapi(),
)
async def overlay(request: Request) -> Response:
    """Draw the findings, or one class's Grad-CAM++, over the film, with the priority and reason under it."""
    query = OverlayQuery.of(request)

    def present(assessment: Assessment, _: bytes) -> Response:
        return Response(assessment.overlay(explain=query.explain), media_type="image/jpeg")

    return await _assess(request, query, present)


async def _assess(
    request: Request, query: OverlayQuery, present: Callable[[Assessment, bytes], Response]
) -> Response:
    services = services_of(request)
    services.pipeline.choose(task=query.task, model=query.model, explain=query.explain)
    content = await read_film(request)
    services.workers.admit()  # The queue may have filled during the upload.
    client_left = asyncio.ensure_future(request.receive())  # After the body, only a disconnection can come.

    def work() -> Response:
        if client_left.done():
            raise ClientDisconnect
        assessment = services.assess(content, task=query.task, model=query.model)
        with STAGE_SECONDS.labels("present").time():
            return present(assessment, content)

    try:
        return await services.workers.run(work, holding=len(content))
    finally:
        client_left.cancel()


def _dicom_results(
    request: Request, content: bytes, assessment: Assessment, picture: bytes
) -> list[DicomResult]:
    name_diseases = services_of(request).settings.name_diseases
    return [
        DicomResult(
            kind=result.kind,
            sop_class_uid=result.sop_class_uid,
            sop_instance_uid=result.sop_instance_uid,
            content=base64.b64encode(result.content).decode(),
        )
        for result in result_objects(content, assessment, picture, name_diseases=name_diseases)
    ]
