"""`manifest.json`: what a bundle says about itself. docs/bundles.md describes the format."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

COVID, NOT_COVID, NORMAL = "covid", "not_covid", "normal"
FOUR_CLASSES = (COVID, "lung_opacity", NORMAL, "viral_pneumonia")

Share = Annotated[float, Field(ge=0, le=1)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Calibration(_Section):
    temperature: float = Field(default=1.0, gt=0)
    offsets: dict[str, float] = {}
    """Added to a label's logit after the temperature has divided it."""

    def probabilities(self, logits: NDArray[np.floating], labels: tuple[str, ...]) -> NDArray[np.float64]:
        """For one film, or one row a film."""
        scaled = logits / self.temperature + np.array([self.offsets.get(label, 0.0) for label in labels])
        odds = np.exp(scaled - scaled.max(-1, keepdims=True))
        return np.asarray(odds / odds.sum(-1, keepdims=True))


class Thresholds(_Section):
    routine_below: Share
    """A film can be routine only while its urgency is under this."""
    stat_from: Share
    """The involved share of the lungs from which a film that is labelled with a disease is stat."""
    frontal_from: Share
    """The gate's probability of an upright frontal chest film under which a picture is refused."""


class Manifest(_Section):
    format: Literal[1] = 1
    name: FileName
    version: str
    description: str
    labels: tuple[str, ...] = Field(min_length=2)
    input_size: int = Field(gt=0)
    calibration: Calibration = Calibration()
    thresholds: Thresholds | None = None
    """Present if the graphs also have the outputs that triage needs."""
    checksums: dict[FileName, str] = {}
    """The SHA-256 of each graph and weights file."""
    training: dict[str, JsonValue] = {}
    figures: dict[str, JsonValue] = {}

    def probabilities(self, logits: NDArray[np.floating]) -> dict[str, float]:
        """One film's, calibrated, by label."""
        values = self.calibration.probabilities(logits, self.labels)
        return dict(zip(self.labels, values.tolist(), strict=True))

    @model_validator(mode="after")
    def _triage_needs_normal(self) -> Self:
        if self.thresholds and NORMAL not in self.labels:
            raise ValueError(f"a bundle with thresholds needs the label {NORMAL}")
        return self
