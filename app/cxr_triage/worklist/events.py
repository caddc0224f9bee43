"""All that can happen to a study. `Repository.apply` takes these, and `rules.apply` gives their effect."""

from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from cxr_triage.triage.assessment import Assessment
from cxr_triage.worklist.header import InstanceHeader, PatientId, RequestedPriority
from cxr_triage.worklist.message import FilmReference
from cxr_triage.worklist.outcome import Outcome, Rows


@dataclass(frozen=True)
class InstanceReceived:
    """An instance has come: a new one, an exact repeat, or a correction of one that came before."""

    header: InstanceHeader
    outcome: Outcome
    picture: bytes | None = field(default=None, repr=False)
    """A reduced JPEG of the upright film, if it could be decoded."""
    heatmaps: dict[str, Rows] = field(default_factory=dict, repr=False)
    """The heatmap of each class, by label."""
    assessment: Assessment | None = field(default=None, repr=False)
    """For observers. It is not stored."""
    sent_by: str = ""
    """The sender, as the audit trail names it."""
    moved_from: str | None = None
    """The repository adds the `id` of the study that held this instance until now."""
    first_received_at: datetime | None = None
    """The repository adds when a moved instance first came, so that it keeps its waiting time."""


@dataclass(frozen=True)
class InstancesRejected:
    """A rejection note has come (IHE Imaging Object Change Management)."""

    header: InstanceHeader
    """That of the note, which names the patient and the study."""
    sop_instance_uids: tuple[str, ...]
    reason: str
    """The meaning of the note's title, such as "Rejected for Patient Safety Reasons"."""
    evidence: tuple[FilmReference, ...] = ()
    """The series and the class of each instance, where the note gives them."""
    sent_by: str = ""
    """The sender, as the audit trail names it."""


@dataclass(frozen=True)
class OrderChanged:
    """The RIS has placed, changed or cancelled an order, before or after its films."""

    patient_ids: tuple[PatientId, ...]
    """Every number that the message gives for the patient. Any one may match."""
    accession_number: str
    at: datetime
    """The message's own time. An older message does not undo a newer one."""
    priority: RequestedPriority | Literal["ROUTINE"] | None = None
    """None leaves the priority as it is."""
    cancelled: bool = False
    placer_number: str = ""
    filler_number: str = ""


@dataclass(frozen=True)
class ReportFinalized:
    """The RIS has a final report, which marks the study read at its own time, or has withdrawn it."""

    patient_ids: tuple[PatientId, ...]
    accession_number: str
    at: datetime
    reader: str = ""
    stated_at: datetime | None = None
    """The report's time as it is written, in its own zone. Unlike `at`, it may lie in the future."""
    zone_is_guessed: bool = False
    withdrawn: bool = False
    """The RIS takes its report back, as when it was filed under the wrong study."""


@dataclass(frozen=True)
class PatientUpdated:
    """The hospital has corrected a patient's details (A08), or merged another record into theirs (A40).

    A detail that is None stays as it is, and one that is empty is cleared.
    """

    patient_ids: tuple[PatientId, ...]
    at: datetime
    name: str | None = None
    birth_date: date | Literal[""] | None = None
    sex: str | None = None
    merged_ids: tuple[PatientId, ...] = ()
    """In a merge, the numbers of the record that goes."""


@dataclass(frozen=True)
class MarkedRead:
    """A reader has marked a study read."""

    study_id: str
    reader: str
    agrees: bool | None = None
    revision: int | None = None
    """The revision that the reader saw."""
    findings: dict[str, bool] | None = None


@dataclass(frozen=True)
class MarkedUnread:
    """A reader has taken a mark back."""

    study_id: str
    reader: str
    revision: int | None = None


@dataclass(frozen=True)
class InstanceMoved:
    """An instance has turned out to belong to another study. The repository raises this itself."""

    sop_instance_uid: str
    moved_to: str
    arrival: InstanceReceived | None = None
    """The new version, if that is what showed it."""


@dataclass(frozen=True)
class RelativesChanged:
    """Another study of this patient or Study Instance UID has changed. The repository raises this itself."""


@dataclass(frozen=True)
class Expired:
    """A study is past retention, and is being deleted. Only observers see this."""


type RisEvent = OrderChanged | ReportFinalized | PatientUpdated
type ExternalEvent = InstanceReceived | InstancesRejected | RisEvent | MarkedRead | MarkedUnread
type Event = ExternalEvent | InstanceMoved | RelativesChanged | Expired
