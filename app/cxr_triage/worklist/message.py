"""What destinations are told. A message holds all that is needed to send it, and never changes."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.header import InstanceHeader, Record, RequestedPriority
from cxr_triage.worklist.outcome import Outcome, StoredAssessment
from cxr_triage.worklist.study import Order, SentResult, Study

MANUFACTURER = "cxr-triage"
"""The Manufacturer of our own DICOM objects, by which the intake knows them if they are routed back."""

_NAMESPACE = uuid.UUID("6f0a6c0e-3f53-4f0b-9a51-c1d7b2e8a4d9")


class Action(StrEnum):
    """How a message relates to what its destination has been told before."""

    NEW = "new"
    REPLACEMENT = "replacement"
    WITHDRAWAL = "withdrawal"


class Scope(StrEnum):
    """What one message is about."""

    FILM = "film"
    STUDY = "study"


@dataclass(frozen=True)
class Subscription:
    """One kind of message that a destination wants."""

    kind: str
    """Its name in `/v1/deliveries` and in the metrics, such as `report` or `webhook`."""
    scope: Scope
    needs_picture: bool = False
    """Its messages come with the film's picture, and only for films that were assessed."""
    latest_only: bool = False
    """A study's new message takes the place of any that has not left yet."""
    actions: frozenset[Action] = frozenset(Action)
    """The actions that it wants. Without `NEW`, it hears of whatever any other kind has carried."""


class FilmReference(Record):
    """The UIDs of one film."""

    series_uid: str
    sop_class_uid: str
    sop_instance_uid: str


class StudySnapshot(Record):
    """A study as the worklist showed it when a message was made."""

    id: str
    revision: int
    waiting_since: datetime
    priority: Priority
    requested_priority: RequestedPriority | None = None
    prior: bool = False
    patient_conflict: bool = False
    order: Order | None = None
    films: tuple[FilmReference, ...] = ()
    """Those that are not excluded, the most urgent first."""

    @classmethod
    def of(cls, study: Study) -> Self:
        """Describe a study as it is now."""
        headers = [study.instances[uid].header for uid in study.triage.film_uids]
        return cls(
            id=study.id,
            revision=study.revision,
            waiting_since=study.waiting_since,
            priority=study.triage.priority,
            requested_priority=study.triage.requested_priority,
            prior=study.prior is not None,
            patient_conflict=study.patient_conflict,
            order=study.order,
            films=tuple(FilmReference.model_validate(header, from_attributes=True) for header in headers),
        )


class OutboxMessage(Record):
    """One result, or its withdrawal, for one destination.

    A message about a study carries the header and the assessment of the film that sets its priority. A
    withdrawal carries the header, the priority and the assessment of what it withdraws.
    """

    kind: str
    action: Action
    uid_seed: str
    """Every UID derives from this. Only the kinds that carry one result, such as its report and its overlay,
    share a seed, so a UID never stands for two contents."""
    created_at: datetime
    study: StudySnapshot
    header: InstanceHeader
    """With the patient and the accession number to send it under."""
    priority: Priority
    """The film's or the study's, raised to what the order asks for."""
    reason: str
    """One or two sentences on the priority, or on why the result is withdrawn."""
    cause: str | None = None
    """If nothing was assessed, the code of the refusal."""
    assessment: StoredAssessment | None = None
    """The model's own answer, whatever the order asks for. It has maps only if the message has a picture."""
    orientation: tuple[str, ...] = ()
    """The Patient Orientation of the picture, if the patient's sides are known."""
    replaces: SentResult | None = None
    """What a replacement or a withdrawal is for."""

    @classmethod
    def standalone(cls, kind: str, header: InstanceHeader, outcome: Outcome, *, at: datetime) -> Self:
        """Make the result of a film that joins no worklist. Those made for one moment share their seed."""
        seed = f"{header.sop_instance_uid}\n{header.patient.id}\n{at.isoformat()}"
        film = FilmReference.model_validate(header, from_attributes=True)
        return cls(
            kind=kind,
            action=Action.NEW,
            uid_seed=seed,
            created_at=at,
            study=StudySnapshot(
                id="", revision=0, waiting_since=at, priority=outcome.priority, films=(film,)
            ),
            header=header,
            priority=outcome.priority,
            reason=outcome.reason,
            cause=outcome.cause,
            assessment=outcome.assessment,
            orientation=outcome.orientation,
        )

    @property
    def id(self) -> str:
        """Return 32 hexadecimal digits that no other message has."""
        return uuid.uuid5(_NAMESPACE, f"{self.kind}\n{self.uid_seed}").hex

    def uid(self, role: str) -> str:
        """Derive the UID of one part of this result, such as `report` or `overlay series`."""
        return derive_uid(role, self.uid_seed)

    def replaced_uid(self, role: str) -> str:
        """Derive the UID that the same part had in the result that this message replaces or withdraws."""
        assert self.replaces, "A new result replaces nothing."
        return derive_uid(role, self.replaces.uid_seed)


def derive_uid(*facts: str) -> str:
    """Derive a UID from a UUID, as PS3.5 B.2 allows, which needs no registered root."""
    name = "\n".join(facts)
    return f"2.25.{uuid.uuid5(_NAMESPACE, name).int}"
