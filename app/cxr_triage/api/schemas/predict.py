"""The query and the answer of `/v1/predict` and `/v1/overlay`."""

from typing import Annotated, Any, Self

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError
from pydantic.json_schema import SkipJsonSchema, WithJsonSchema

from cxr_triage.triage.pipeline import Task
from cxr_triage.triage.prediction import Prediction

_Absent = SkipJsonSchema[None]
# In a union with _Absent, a wrong task would also be told that it "should be None".
_OptionalTask = Annotated[Task | None, WithJsonSchema({"type": "string", "enum": list(Task)})]


class OverlayQuery(BaseModel):
    """Which model answers, over which classes, and which class is explained.

    The routes parse this themselves, since FastAPI's `Query` inspects each field's type on every request.
    """

    task: _OptionalTask = Field(
        default=None, description="The classes to answer over. If left out, they are the model's own."
    )
    model: str | _Absent = Field(
        default=None,
        description="The model that gives the class probabilities. Findings and priority always come from "
        "the default model, which also answers if this is left out. **`generative-fsl` is for comparison "
        "only:** it reproduces a paper, and calls many normal films COVID.",
    )
    explain: str | _Absent = Field(
        default=None,
        description="The class whose Grad-CAM++ is wanted. If left out, the heatmap is the likeliest "
        "class's, and the overlay shows the findings.",
    )

    @classmethod
    def of(cls, request: Request) -> Self:
        """Parse the request's query. An empty value counts as left out."""
        try:
            return cls.model_validate({name: value for name, value in request.query_params.items() if value})
        except ValidationError as error:
            causes = [{**cause, "loc": ("query", *cause["loc"])} for cause in error.errors()]
            raise RequestValidationError(causes) from None

    @classmethod
    def as_openapi(cls) -> dict[str, Any]:
        """Describe the parameters, for a route's `openapi_extra`."""
        schemas = cls.model_json_schema()["properties"]
        return {
            "parameters": [
                {"name": name, "in": "query", "description": schema["description"], "schema": schema}
                for name, schema in schemas.items()
            ]
        }


class PredictQuery(OverlayQuery):
    """The same choices, and what to add to the answer."""

    overlay: bool = Field(default=False, description="Add the overlay, as a data URL.")
    dicom: bool = Field(default=False, description="Add the results as DICOM. The film must be DICOM.")


class DicomResult(BaseModel):
    """One of the DICOM objects that a PACS would be sent."""

    kind: str = Field(description="`report` (an SR) or `overlay` (a Secondary Capture).", examples=["report"])
    sop_class_uid: str = Field(description="Its SOP Class UID.", examples=["1.2.840.10008.5.1.4.1.1.88.34"])
    sop_instance_uid: str = Field(description="Its SOP Instance UID.", examples=["2.25.1234"])
    content: str = Field(description="The DICOM file, in base64.", examples=["AAAAAAAA"])


class PredictResponse(Prediction):
    """A prediction, with the extras that were asked for."""

    overlay: str | _Absent = Field(
        default=None,
        description="With `overlay=true`, the overlay as a JPEG in a data URL.",
        examples=["data:image/jpeg;base64,/9j/4AAQ"],
    )
    dicom: list[DicomResult] | _Absent = Field(
        default=None, description="With `dicom=true`, the report and the overlay as DICOM objects."
    )
