"""What the worklist keeps of the pipeline's answer for one instance."""

from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

from cxr_triage.inference.manifest import Code
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.findings import Finding, Side
from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.header import Record

Rows = list[list[float]]
"""A map over the whole film, in rows from the top."""


class StoredFinding(Record):
    """One thing that the model looked for. Only a finding that is present has a side or a map."""

    name: str
    words: str
    code: Code
    probability: float
    present: bool
    priority: Priority
    side: Side | None = None
    map: Rows | None = None

    @classmethod
    def of(cls, finding: Finding) -> Self:
        """Describe a finding for storage."""
        return cls.model_validate(vars(finding) | {"map": None if finding.map is None else rows(finding.map)})


class StoredWarning(Record):
    """A reason to trust the answer for a film less."""

    code: str
    message: str


class StoredInvolvement(Record):
    """The share of each lung, and of both, that shows an opacity."""

    left: float
    right: float
    total: float
    sides: Literal["image", "patient"]


class StoredModel(Record):
    """The model that assessed a film."""

    name: str
    version: str


class StoredAssessment(Record):
    """An `Assessment` without its pixels and class heatmaps. The fields mean the same."""

    priority: Priority
    urgency: float
    reason: str
    label: str
    probabilities: dict[str, float]
    findings: tuple[StoredFinding, ...]
    warnings: tuple[StoredWarning, ...] = ()
    involvement: StoredInvolvement
    limits: str
    inverted: bool = False
    rotation: int = 0
    model: StoredModel

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        """Describe an assessment for storage."""
        findings = [StoredFinding.of(finding) for finding in assessment.findings]
        described = vars(assessment) | {"label": assessment.label, "findings": findings}
        return cls.model_validate(described, from_attributes=True)

    @property
    def present(self) -> tuple[str, ...]:
        """Return the names of the findings that are present."""
        return tuple(finding.name for finding in self.findings if finding.present)

    def without_maps(self) -> Self:
        """Return a much smaller copy, for whatever draws no picture."""
        return self.replace(findings=tuple(finding.replace(map=None) for finding in self.findings))


class Outcome(Record):
    """What became of one instance: it was assessed, it could not be, or it is no frontal chest film."""

    reason: str
    assessment: StoredAssessment | None = None
    cause: str | None = None
    """The code of the refusal that kept it from being assessed."""
    excluded: bool = False
    """It is known to be no frontal chest film, so it does not keep its study from being routine."""
    digest: str = ""
    """The SHA-256 of its pixels, if they could be decoded."""
    orientation: tuple[str, ...] = ()
    """The Patient Orientation of the upright picture, if the patient's sides are known."""

    @classmethod
    def of(cls, assessment: Assessment, *, digest: str = "") -> Self:
        """Describe a film that was assessed."""
        film = assessment.film
        return cls(
            reason=assessment.reason,
            assessment=StoredAssessment.of(assessment),
            digest=digest,
            orientation=tuple(film.orientation) if film.orientation and film.side_on_right else (),
        )

    @property
    def priority(self) -> Priority:
        """Return the model's priority for the film, whatever its order asks for."""
        return self.assessment.priority if self.assessment else Priority.NOT_ASSESSED

    @property
    def urgency(self) -> float | None:
        """Return how sick the patient looks, from 0 to 1, if the film was assessed."""
        return self.assessment.urgency if self.assessment else None


def heatmaps_of(assessment: Assessment) -> dict[str, Rows]:
    """Return each class's heatmap, by label, as it is stored."""
    return {label: rows(heat) for label, heat in assessment.heatmaps.items()}


def rows(heat: NDArray[np.float32]) -> Rows:
    """Round a map to the precision that a picture of it can show."""
    return list(heat.astype(float).round(3).tolist())
