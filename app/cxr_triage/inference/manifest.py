"""`manifest.json`: what a bundle says about itself. docs/bundles.md describes the format."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator

COVID = "covid"
NOT_COVID = "not_covid"
NORMAL = "normal"
LUNG_OPACITY = "lung_opacity"
VIRAL_PNEUMONIA = "viral_pneumonia"
FOUR_CLASSES = (COVID, LUNG_OPACITY, NORMAL, VIRAL_PNEUMONIA)

OPACITY = "opacity"
"""Every bundle that triages has this finding, whose extent the lung and lesion maps measure."""

LEAST_AUC = 0.8
"""A finding that is told apart less well than this is shown, but raises no priority."""

PRIVATE_SCHEME = "99CXRTRIAGE"
"""This DICOM coding scheme holds the terms that the standard schemes lack."""

FORMAT_2_KEYS = {"findings", "not_looked_for", "not_ruled_out", "encoder", "narrow_weights"}

Share = Annotated[float, Field(ge=0, le=1)]
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Calibration(_Section):
    """The correction that turns a graph's class logits into probabilities."""

    temperature: float = Field(default=1.0, gt=0)
    offsets: dict[str, float] = {}
    """Each is added to its label's logit after the temperature has divided it."""

    def probabilities(self, logits: NDArray[np.floating], labels: tuple[str, ...]) -> NDArray[np.float64]:
        """Return the probabilities for one film, or for one film in each row."""
        scaled = logits / self.temperature + np.array([self.offsets.get(label, 0.0) for label in labels])
        odds = np.exp(scaled - scaled.max(-1, keepdims=True))
        return np.asarray(odds / odds.sum(-1, keepdims=True))


class Thresholds(_Section):
    """The thresholds of the gate and of opacity's extent. Each finding has its own as well."""

    routine_below: Share | None = None
    """In format 1 only, a film shows an opacity unless its urgency is under this."""
    stat_from: Share
    """An opacity is stat when it covers this share of the lungs."""
    frontal_from: Share
    """The gate refuses a picture that is less likely than this to be an upright frontal chest film."""


class Code(_Section):
    """A coded term, as DICOM, HL7 and FHIR carry it."""

    value: str = Field(min_length=1, description="The code itself.", examples=["60046008"])
    scheme: str = Field(
        min_length=1,
        max_length=16,
        description="A DICOM coding scheme, such as `SCT` for SNOMED CT.",
        examples=["SCT"],
    )
    meaning: str = Field(min_length=1, description="The code in words.", examples=["Pleural effusion"])


class FindingSpec(_Section):
    """Something that a model looks for, and what follows when it is found."""

    name: str = Field(min_length=1)
    words: str = Field(min_length=1)
    """People read the finding under these words, as they would stand inside a sentence."""
    code: Code
    threshold: Share
    """The finding is present from this probability."""
    priority: Literal["stat", "urgent", "routine"] = "urgent"
    """A film has at least this priority when the finding is present."""
    stat_from: Share | None = None
    """The finding is stat from this probability."""
    auc: Share | None = None
    """This is the mean of each site's own AUC, on films that the model did not learn from."""
    map: Literal["lesions", "activation"] | None = "activation"
    """Its map is the graph's `lesions` output, or its head's class activation map."""
    sided: bool = True
    """Answers say on which side its map lies."""

    @property
    def raises_priority(self) -> bool:
        """Say whether the finding is meant to raise a film's priority, and is good enough to."""
        return self.priority != "routine" and (self.auc is None or self.auc >= LEAST_AUC)


OPACITY_SPEC = FindingSpec(
    name=OPACITY,
    words="opacity",
    code=Code(value="lung_opacity", scheme=PRIVATE_SCHEME, meaning="Lung opacity"),
    threshold=0.5,
    map="lesions",
)
"""A format-1 bundle has this one finding, with the probability that the film is not normal."""

_FORMAT_1_NOT_LOOKED_FOR = ("pneumothorax", "misplaced tubes or lines", "fractures", "nodules")


class Manifest(_Section):
    """What a model is, how to read its outputs, and how it was made."""

    format: Literal[1, 2] = 1
    name: FileName
    version: str
    description: str
    labels: tuple[str, ...] = Field(min_length=2)
    input_size: int = Field(gt=0)
    calibration: Calibration = Calibration()
    thresholds: Thresholds | None = None
    """These are present if the graphs also have the outputs that triage needs."""
    findings: tuple[FindingSpec, ...] = ()
    """They are in the order of the rows of the bundle's heads."""
    not_looked_for: tuple[str, ...] = ()
    not_ruled_out: tuple[str, ...] = ()
    """These are the words of findings that the model misses too often to exclude them."""
    encoder: str | None = None
    """An add-on names the checksum of the weights that it was taught on, to share their forward pass."""
    narrow_weights: bool = False
    """The int8 weights lie within 64 of zero, so the quickest kernels of any CPU are exact."""
    checksums: dict[FileName, str] = {}
    """These are the SHA-256 of each graph and weights file."""
    training: dict[str, JsonValue] = {}
    figures: dict[str, JsonValue] = {}

    @property
    def is_add_on(self) -> bool:
        """Say whether the bundle cannot triage alone, but has findings to add to a bundle that can."""
        return bool(self.findings) and self.thresholds is None

    @property
    def looks_for(self) -> tuple[FindingSpec, ...]:
        """Return the findings that the model reports, in either format."""
        return (OPACITY_SPEC,) if self.format == 1 and self.thresholds else self.findings

    @property
    def ignores(self) -> tuple[str, ...]:
        """Return the words for what the model does not look for, in either format."""
        return _FORMAT_1_NOT_LOOKED_FOR if self.format == 1 else self.not_looked_for

    @property
    def stages(self) -> list[dict[str, Any]]:
        """Return the record of each stage of training, first to last, or one empty record."""
        recorded: Any = self.training.get("stages")
        return recorded or [{}]

    @property
    def architecture(self) -> str:
        """Return timm's name for the encoder, or nothing if it was not recorded."""
        return str(self.stages[0].get("architecture", ""))

    def probabilities(self, logits: NDArray[np.floating]) -> dict[str, float]:
        """Return one film's calibrated class probabilities, by label."""
        values = self.calibration.probabilities(logits, self.labels)
        return dict(zip(self.labels, values.tolist(), strict=True))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        names = [finding.name for finding in self.findings]
        if self.format == 1 and any(getattr(self, key) for key in FORMAT_2_KEYS):
            raise ValueError("findings need format 2")
        if len(set(names)) < len(names):
            raise ValueError("two findings have the same name")
        if self.thresholds is None:
            return self
        if NORMAL not in self.labels:
            raise ValueError(f"a bundle with thresholds needs the label {NORMAL}")
        if (self.format == 1) == (self.thresholds.routine_below is None):
            raise ValueError("routine_below is needed in format 1, and has no meaning in format 2")
        if self.format == 2 and OPACITY not in names:
            raise ValueError(f"a bundle with thresholds needs the finding {OPACITY}")
        return self
