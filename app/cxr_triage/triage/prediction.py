"""An assessment as clients get it, over HTTP and from the command line: as JSON and as a picture."""

from typing import Literal, Self

from pydantic import BaseModel, Field

from cxr_triage.errors import ChoiceError
from cxr_triage.imaging import overlay_jpeg
from cxr_triage.inference.manifest import COVID, NORMAL, NOT_COVID
from cxr_triage.triage.pipeline import Assessment, Pipeline, Task
from cxr_triage.triage.priority import NOT_LOOKED_FOR, Priority, in_percent, in_words


class ModelName(BaseModel):
    name: str = Field(examples=["ssl-transfer"])
    version: str = Field(examples=["1.0"])


class LungInvolvement(BaseModel):
    """The share of each lung, and of both, that shows an opacity, from 0 to 1."""

    left: float = Field(examples=[0.12])
    right: float = Field(examples=[0.31])
    total: float = Field(examples=[0.22])
    sides: Literal["image", "patient"] = Field(
        description="Whose left and right: the patient's if DICOM gives the orientation, else the image's.",
        examples=["patient"],
    )


class Prediction(BaseModel):
    label: str = Field(description="The likeliest class.", examples=["lung_opacity"])
    probabilities: dict[str, float] = Field(
        examples=[{"covid": 0.06, "lung_opacity": 0.88, "normal": 0.05, "viral_pneumonia": 0.01}]
    )
    priority: Priority = Field(
        description="From the default model, whichever task or model was asked for.", examples=["urgent"]
    )
    urgency: float = Field(description="From 0 to 1; sorts films of one priority.", examples=[0.585])
    reason: str = Field(
        description="One sentence for a radiologist.",
        examples=["Opacity over about 22% of the lungs (right 31%, left 12%), 95% likely abnormal; ..."],
    )
    involvement: LungInvolvement
    inverted: bool = Field(description="The film was a negative, and was turned back.", examples=[False])
    limits: str = Field(description="What the model does not look for.", examples=[NOT_LOOKED_FOR])
    model: ModelName
    explained: str = Field(description="The class that the heatmap explains.", examples=["lung_opacity"])
    heatmap: list[list[float]] = Field(
        description="Grad-CAM++ from 0 to 1, in rows from the top, covering the whole film.",
        examples=[[[0.0, 0.1, 0.0], [0.7, 0.2, 0.3], [1.0, 0.1, 0.4]]],
    )

    @classmethod
    def of(cls, assessment: Assessment, *, explain: str | None = None) -> Self:
        triage, explained = assessment.triage, explain or assessment.label
        return cls(
            label=assessment.label,
            probabilities=assessment.probabilities,
            priority=triage.priority,
            urgency=triage.urgency,
            reason=triage.reason,
            involvement=LungInvolvement.model_validate(triage.involvement, from_attributes=True),
            inverted=assessment.inverted,
            limits=NOT_LOOKED_FOR,
            model=ModelName.model_validate(assessment.model, from_attributes=True),
            explained=explained,
            heatmap=assessment.heatmaps[explained].astype(float).round(4).tolist(),
        )


def check_choice(
    pipeline: Pipeline, *, task: Task | None, model: str | None, explain: str | None
) -> tuple[str, ...]:
    """Refuse a task, model or class that is not on offer before any film is read, or give the labels."""
    manifest = pipeline.choose(task=task, model=model).manifest
    labels = (COVID, NOT_COVID) if task is Task.BINARY else manifest.labels
    if explain and explain not in labels:
        raise ChoiceError("unknown_class", f"There is no such class to explain. Choose: {', '.join(labels)}.")
    return labels


def caption(assessment: Assessment, *, explain: str | None = None) -> str:
    """Names the priority and the class explained, which is the likeliest unless `explain` names another."""
    label = explain or assessment.label
    likely = in_percent(assessment.probabilities[label])
    default, name = assessment.triaged_by.name, assessment.model.name
    judge, explainer = ("", "") if name == default else (f" by {default}", f" by {name}")
    priority = f"Priority{judge}: {assessment.triage.priority.upper()}"
    return f"{priority} | Heatmap{explainer}: {in_words(label)} ({likely})"


def overlay_of(assessment: Assessment, *, explain: str | None = None) -> bytes:
    """A JPEG."""
    label, words = explain or assessment.label, caption(assessment, explain=explain)
    return overlay_jpeg(
        assessment.film.pixels, assessment.heatmaps[label], caption=words, calm=label == NORMAL
    )
