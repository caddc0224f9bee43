"""The answers of `/v1/models`, `/healthz` and `/readyz`."""

from typing import Literal, Self

from pydantic import BaseModel, Field, JsonValue

from cxr_triage.inference.manifest import FindingSpec
from cxr_triage.inference.session import CPU, Session
from cxr_triage.triage.pipeline import Task, tasks_of
from cxr_triage.triage.prediction import ModelName


class ModelThresholds(BaseModel):
    """The thresholds of the gate and of an opacity's extent."""

    routine_below: float | None = Field(
        description="In a format-1 bundle, a film is routine only while its urgency is under this. Later "
        "bundles give null, since each finding has its own threshold.",
        examples=[None],
    )
    stat_from: float = Field(
        description="A likely opacity is stat when it covers this share of the lungs.", examples=[0.5]
    )
    frontal_from: float = Field(
        description="A picture that is less likely than this to be a frontal chest film is refused.",
        examples=[0.9],
    )


class FindingCode(BaseModel):
    """The coded term under which a finding is sent in DICOM, HL7 and FHIR."""

    value: str = Field(description="The code.", examples=["60046008"])
    scheme: str = Field(description="Its DICOM coding scheme. `SCT` is SNOMED CT.", examples=["SCT"])
    meaning: str = Field(description="The term in words.", examples=["Pleural effusion"])


class ModelFinding(BaseModel):
    """Something that a model looks for."""

    name: str = Field(description="Its name in a prediction's `findings`.", examples=["effusion"])
    words: str = Field(description="The finding as text for people.", examples=["pleural effusion"])
    code: FindingCode = Field(description="Its coded term.")
    threshold: float = Field(description="It is present from this probability.", examples=[0.3])
    priority: Literal["stat", "urgent", "routine"] = Field(
        description="A film that shows it has at least this priority. `routine` means that it raises none.",
        examples=["urgent"],
    )
    stat_from: float | None = Field(
        description="It is stat from this probability, if there is one.", examples=[None]
    )
    auc: float | None = Field(
        description="The mean of each site's AUC on validation films, if it was measured.", examples=[0.9]
    )

    @classmethod
    def of(cls, spec: FindingSpec) -> Self:
        """Describe a manifest's finding by the effect that it really has."""
        without_effect = {} if spec.raises_priority else {"priority": "routine", "stat_from": None}
        return cls.model_validate(spec.model_dump() | without_effect)


class LoadedModel(ModelName):
    """A model that the service has loaded."""

    description: str = Field(description="What the model is, and what it is for.")
    default: bool = Field(description="It answers when no model is named, and always sets the priority.")
    labels: tuple[str, ...] = Field(
        description="The classes that it answers over, which are also those that `explain` takes.",
        examples=[["covid", "lung_opacity", "normal", "viral_pneumonia"]],
    )
    tasks: list[Task] = Field(description="The values of `task` that it takes.")
    findings: list[ModelFinding] = Field(description="What it looks for.")
    add_on: bool = Field(description="Its findings join the default model's in every prediction.")
    input_size: int = Field(description="The side of the square that it sees, in pixels.", examples=[224])
    provider: str = Field(description="What ONNX Runtime runs it on.", examples=[CPU])
    thresholds: ModelThresholds | None = Field(description="They are null if the model cannot triage.")
    figures: dict[str, JsonValue] = Field(description="What was measured when it was made.", examples=[{}])

    @classmethod
    def of(cls, session: Session, *, default: bool) -> Self:
        """Describe a loaded bundle."""
        manifest = session.manifest
        derived = {
            "default": default,
            "tasks": tasks_of(manifest),
            "findings": [ModelFinding.of(spec) for spec in manifest.looks_for],
            "add_on": manifest.is_add_on,
            "provider": session.provider,
        }
        return cls.model_validate(dict(manifest) | derived, from_attributes=True)


class ModelList(BaseModel):
    """The models that the service has loaded."""

    models: list[LoadedModel] = Field(description="Each model, whether shipped or the site's own.")
    limits: str = Field(description="What is not looked for, or cannot be ruled out, as in a prediction.")


class Health(BaseModel):
    """The process answers."""

    status: Literal["ok"] = Field(default="ok", description="Always `ok`.")


class Readiness(BaseModel):
    """The service can assess films."""

    status: Literal["ready"] = Field(default="ready", description="Always `ready`.")
    provider: str = Field(description="What ONNX Runtime really runs the default model on.", examples=[CPU])
    workers: int = Field(description="How many films are worked on at once.", examples=[2])
    shadow: bool = Field(description="Shadow mode is on, so no result is sent.", examples=[False])
