"""The routes that assess one film and store nothing."""

import asyncio
import base64
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema, WithJsonSchema
from starlette.requests import ClientDisconnect

from cxr_triage.api.body import read_film
from cxr_triage.api.dependencies import requires, services_of
from cxr_triage.api.problems import FILM_CODES, problems
from cxr_triage.delivery.results import result_objects
from cxr_triage.imaging import data_url
from cxr_triage.metrics import STAGE_SECONDS
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.pipeline import Task
from cxr_triage.triage.prediction import Prediction

_FILE = {"type": "string", "format": "binary", "description": "A chest film: DICOM, PNG or JPEG."}
_FORM = {"type": "object", "properties": {"file": _FILE}, "required": ["file"]}
_UPLOAD: dict[str, Any] = {
    "requestBody": {
        "required": True,
        "content": {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _FILE}},
    }
}

_Absent = SkipJsonSchema[None]
# In a union with _Absent, a wrong task would also be told that it "should be None".
_OptionalTask = Annotated[Task | None, WithJsonSchema({"type": "string", "enum": list(Task)})]

router = APIRouter(
    prefix="/v1",
    tags=["Films"],
    dependencies=[requires()],
    responses=problems(*FILM_CODES, "unknown_model", "unsupported_task", "unknown_class", "not_dicom"),
)


class Choice(BaseModel):
    task: _OptionalTask = Field(None, description="Left out, the model answers over its own labels.")
    model: str | _Absent = Field(None, description="A name from `/v1/models`. Left out, the default model.")
    explain: str | _Absent = Field(None, description="The class for the heatmap. Left out, the likeliest.")


class PredictOptions(Choice):
    overlay: bool = Field(False, description="Add the overlay, as a data URL.")
    dicom: bool = Field(False, description="Add the results as DICOM objects. The film must be DICOM.")


class DicomResult(BaseModel):
    kind: str = Field(description="`report` (an SR) or `overlay` (a Secondary Capture).", examples=["report"])
    sop_class_uid: str = Field(examples=["1.2.840.10008.5.1.4.1.1.88.34"])
    sop_instance_uid: str = Field(examples=["2.25.1234"])
    content: str = Field(description="The DICOM file, in base64.", examples=["AAAAAAAA"])


class Answer(Prediction):
    overlay: str | _Absent = Field(None, examples=["data:image/jpeg;base64,/9j/4AAQ"])
    dicom: list[DicomResult] | _Absent = None


@router.post("/predict", summary="Assess a film", response_model=Answer, openapi_extra=_UPLOAD)
async def predict(request: Request, options: Annotated[PredictOptions, Query()]) -> Response:
    """What the film most likely shows, how soon it should be read, and where the model looked."""

    def present(assessment: Assessment) -> Response:
        answer = Answer.of(assessment, explain=options.explain)
        if options.overlay or options.dicom:
            picture = assessment.overlay(explain=options.explain)
            answer.overlay = data_url("jpeg", picture) if options.overlay else None
            answer.dicom = _dicom_results(assessment, picture, options.explain) if options.dicom else None
        return Response(answer.model_dump_json(exclude_none=True), media_type="application/json")

    return await _assess(request, options, present)


@router.post(
    "/overlay",
    summary="See where the model looked",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {"schema": {"type": "string", "format": "binary"}}}}},
    response_description="The overlay.",
    openapi_extra=_UPLOAD,
)
async def overlay(request: Request, choice: Annotated[Choice, Query()]) -> Response:
    """The film under its Grad-CAM++ heatmap, captioned with the priority and the class explained."""

    def present(assessment: Assessment) -> Response:
        return Response(assessment.overlay(explain=choice.explain), media_type="image/jpeg")

    return await _assess(request, choice, present)


async def _assess(request: Request, choice: Choice, present: Callable[[Assessment], Response]) -> Response:
    service, task, model = services_of(request), choice.task, choice.model or None
    service.pipeline.choose(task=task, model=model, explain=choice.explain)
    content = await read_film(request)
    service.workers.admit()  # The queue may have filled during the upload.
    client_left = asyncio.ensure_future(request.receive())  # After the body, only a disconnection can come.

    def work() -> Response:
        if client_left.done():
            raise ClientDisconnect
        assessment = service.assess(content, task=task, model=model)
        with STAGE_SECONDS.labels("present").time():
            return present(assessment)

    try:
        return await service.workers.run(work, holding=len(content))
    finally:
        client_left.cancel()


def _dicom_results(assessment: Assessment, picture: bytes, explain: str | None) -> list[DicomResult]:
    return [
        DicomResult(
            kind=result.kind,
            sop_class_uid=result.sop_class_uid,
            sop_instance_uid=result.sop_instance_uid,
            content=base64.b64encode(result.content).decode(),
        )
        for result in result_objects(assessment, picture, explain=explain)
    ]
