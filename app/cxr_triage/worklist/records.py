"""What the worklist takes in and gives out."""

import hashlib
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import IntEnum, StrEnum
from typing import Literal

from pydantic import BaseModel, Field

from cxr_triage.triage.prediction import Prediction

Requested = Literal["STAT", "HIGH"]


class StudyPriority(StrEnum):
    STAT = "stat"
    URGENT = "urgent"
    NOT_ASSESSED = "not_assessed"
    ROUTINE = "routine"


class Rank(IntEnum):
    """A priority as it is stored and sorted."""

    STAT = 0
    URGENT = 1
    NOT_ASSESSED = 2
    ROUTINE = 3
    ASIDE = 4
    """Of a film alone: it is known to be no frontal chest film, so it does not hold its study back."""


@dataclass(frozen=True)
class Outcome:
    """All that is kept of one film."""

    rank: Rank
    reason: str
    prediction: Prediction | None = None
    """Stored as JSON, so a field that is added to it needs a default."""
    cause: str | None = None
    """The code of the error that kept it from being assessed."""
    picture: bytes | None = None
    heatmaps: dict[str, list[list[float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Arrival:
    """Whose film has come, and how it was ordered."""

    study_uid: str
    sop_instance_uid: str
    patient_id: str = ""
    patient_name: str = ""
    accession_number: str = ""
    taken_on: date | None = None
    requested: Requested | None = None

    @property
    def study_id(self) -> str:
        """Holds the patient too, so that one Study Instance UID cannot merge two of them."""
        return hashlib.sha256(f"{self.study_uid}\n{self.patient_id}".encode()).hexdigest()[:32]


class Study(BaseModel):
    id: str
    study_uid: str
    patient_id: str
    patient_name: str
    accession_number: str
    taken_on: date | None
    priority: StudyPriority
    requested_priority: Requested | None = Field(description="From the order. `priority` is never below it.")
    label: str | None = Field(description="Of the film that sets the priority, if that was assessed.")
    urgency: float | None
    reason: str
    cause: str | None = Field(description="Why the film that sets the priority was not assessed, as a code.")
    prior: bool = Field(description="Already old when it came, so it is listed after the current studies.")
    overdue: bool = Field(description="Past the longest wait, so it is listed among the urgent studies.")
    patient_conflict: bool = Field(description="Another patient ID has the same Study Instance UID.")
    undelivered: int = Field(description="Results that have not reached the PACS or the webhook yet.")
    waiting_since: datetime
    revision: int = Field(description="Grows with each film that matters to the reader.")
    read_at: datetime | None
    read_by: str | None
    agrees: bool | None
