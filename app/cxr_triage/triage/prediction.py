"""An assessment as JSON, which clients get over HTTP and from the command line."""

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from cxr_triage.inference.manifest import Code
from cxr_triage.triage.findings import Finding, Side
from cxr_triage.triage.priority import Priority

if TYPE_CHECKING:
    from cxr_triage.triage.assessment import Assessment

_MAP_EXAMPLE = [[0.0, 0.1, 0.0], [0.7, 0.2, 0.3], [0.9, 0.1, 0.4]]

AssessedPriority = Literal[Priority.STAT, Priority.URGENT, Priority.ROUTINE]


class ModelName(BaseModel):
    """The model that gave an answer."""

    name: str = Field(description="Its name, as `/v1/models` lists it.", examples=["ssl-transfer"])
    version: str = Field(description="It changes with the weights and the thresholds.", examples=["2.1.0"])


class LungInvolvement(BaseModel):
    """The share of each lung, and of both, that shows an opacity."""

    left: float = Field(description="The share of the left lung, from 0 to 1.", examples=[0.12])
    right: float = Field(description="The share of the right lung, from 0 to 1.", examples=[0.31])
    total: float = Field(description="The share of both lungs, from 0 to 1.", examples=[0.22])
    sides: Literal["image", "patient"] = Field(
        description="Whose left and right are meant, here and in the findings: the patient's if DICOM gives "
        "the orientation, and otherwise the image's. The image's left is usually the patient's right.",
        examples=["patient"],
    )


class PredictedFinding(BaseModel):
    """One thing that the model looked for."""

    name: str = Field(
        description="`opacity`, `effusion`, `cardiomegaly`, `pneumothorax`, or a site's own.",
        examples=["effusion"],
    )
    words: str = Field(description="The finding as text for people.", examples=["pleural effusion"])
    code: Code = Field(description="The finding as a coded term.")
    probability: float = Field(description="How likely the film shows it, from 0 to 1.", examples=[0.9])
    present: bool = Field(description="The probability reaches the finding's threshold.", examples=[True])
    priority: AssessedPriority = Field(
        description="The film has at least this priority because of the finding.", examples=["urgent"]
    )
    side: Side | None = Field(
        default=None,
        description="Where a finding lies, if that is clear. `involvement.sides` says whose side it is.",
        examples=["right"],
    )
    map: list[list[float]] | None = Field(
        default=None,
        description="Where a finding that is present was seen, in rows from the top, covering the whole "
        "film. Its peak is the probability.",
        examples=[_MAP_EXAMPLE],
    )

    @classmethod
    def of(cls, finding: Finding) -> Self:
        """Describe a finding for a client."""
        rows = None if finding.map is None else _rows(finding.map, decimals=3)
        return cls.model_validate(vars(finding) | {"map": rows})


class PredictedWarning(BaseModel):
    """A reason to trust the answer for this film less."""

    code: Literal["incomplete", "mirrored", "child"] = Field(
        description="A film that is `incomplete`, or a `child`'s, is never routine. The sides of one that is "
        "`mirrored` may be swapped.",
        examples=["child"],
    )
    message: str = Field(
        description="One sentence for a radiologist.", examples=["The model is not validated on children."]
    )


class Prediction(BaseModel):
    """What a film shows, and how soon it should be read."""

    label: str = Field(
        description="The likeliest class. It does not set priority.", examples=["lung_opacity"]
    )
    probabilities: dict[str, float] = Field(
        description="The probability of each class. They add up to 1.",
        examples=[{"covid": 0.06, "lung_opacity": 0.88, "normal": 0.05, "viral_pneumonia": 0.01}],
    )
    priority: AssessedPriority = Field(
        description="That of the most urgent finding, whichever task or model was asked for. `stat` is to be "
        "read now, `urgent` before the routine films, and `routine` means that nothing was found.",
        examples=["urgent"],
    )
    urgency: float = Field(description="From 0 to 1; sorts films of one priority.", examples=[0.585])
    reason: str = Field(
        description="One sentence for a radiologist.",
        examples=["Opacity over about 22% of the lungs (right 31%, left 12%), 95% likely; ..."],
    )
    findings: list[PredictedFinding] = Field(description="All that was looked for, whether present or not.")
    warnings: list[PredictedWarning] = Field(description="Reasons to trust this answer less.")
    involvement: LungInvolvement = Field(description="How much of the lungs shows an opacity.")
    inverted: bool = Field(description="The film was a negative, and was turned back.", examples=[False])
    rotation: int = Field(
        description="The degrees by which the film was turned clockwise. Maps cover the upright film.",
        examples=[0],
    )
    limits: str = Field(
        description="What the model does not look for, or cannot rule out.",
        examples=["misplaced tubes or lines, fractures and nodules are not looked for"],
    )
    model: ModelName = Field(description="The model that gave the class probabilities.")
    explained: str = Field(description="The class that the heatmap explains.", examples=["lung_opacity"])
    heatmap: list[list[float]] = Field(
        description="Grad-CAM++ from 0 to 1, in rows from the top, covering the whole film.",
        examples=[_MAP_EXAMPLE],
    )

    @classmethod
    def of(cls, assessment: Assessment, *, explain: str | None = None) -> Self:
        """Describe an assessment for a client, with the heatmap of the class `explain` or the likeliest."""
        explained = explain or assessment.label
        described = {
            "label": assessment.label,
            "findings": [PredictedFinding.of(finding) for finding in assessment.findings],
            "explained": explained,
            "heatmap": _rows(assessment.heatmaps[explained], decimals=4),
        }
        return cls.model_validate(vars(assessment) | described, from_attributes=True)


def _rows(heat: NDArray[np.float32], *, decimals: int) -> list[list[float]]:
    return list(heat.astype(float).round(decimals).tolist())
