"""A study's state: all that the rules know of it. These values never change in place."""

import hashlib
from datetime import date, datetime
from enum import StrEnum

from pydantic import Field

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.header import InstanceHeader, Patient, Record, RequestedPriority
from cxr_triage.worklist.outcome import Outcome


class SentResult(Record):
    """A result that was queued earlier, which a later message replaces or withdraws."""

    uid_seed: str
    created_at: datetime
    header: InstanceHeader
    """With the patient and the accession number that it was sent under."""
    kinds: tuple[str, ...]
    """The kinds of message that carried it."""
    findings: tuple[str, ...] = ()
    """The names of the findings that it reported on, present or not."""
    held_until: datetime | None = None
    """Until then it does not leave, and can be dropped without a word."""


class Instance(Record):
    """The newest version of one DICOM instance of a study."""

    header: InstanceHeader
    """As it was received. `Study.header_of` adds later corrections of the patient."""
    outcome: Outcome
    received_at: datetime
    """When this instance first came. A correction does not change it."""
    refiled_at: datetime | None = None
    """When it last got other pixels, another study or another accession number."""
    sent: SentResult | None = None
    migrated: bool = False
    """Schema 0001 stored it, without its series, its class or its digest."""


class Reading(Record):
    """A radiologist's reading of a study."""

    read_at: datetime
    reader: str
    agrees: bool | None = None
    findings: dict[str, bool] | None = None
    """What the reader says was there, by the finding's name, if they said."""
    final_report: bool = False
    """A final report from the RIS marked it, and not a reader on the page or through the API."""


class FinalReport(Record):
    """The RIS's newest final report for an order."""

    at: datetime
    """When it was signed. This is never later than its message's arrival."""
    reader: str
    stated_at: datetime
    """That time as the RIS wrote it, in the RIS's zone. It is the same whenever the message is sent again."""
    zone_is_guessed: bool = False
    """Nothing confirms the zone, so both times may be hours out."""


class Order(Record):
    """What the RIS has said about one accession number of one patient."""

    priority: RequestedPriority | None = None
    lowered: bool = False
    """The RIS cancelled or lowered it, so a priority in a film's header is out of date."""
    changed_at: datetime | None = None
    placer_number: str = ""
    filler_number: str = ""
    report: FinalReport | None = None
    report_withdrawn_at: datetime | None = None
    """A report that states an earlier time than this no longer counts."""


class PriorCause(StrEnum):
    """Why a study counts as a prior."""

    NEWER_STUDY = "newer_study"
    DATE = "date"


class TriageSummary(Record):
    """A study's priority, which follows from its instances and its order."""

    priority: Priority = Priority.NOT_ASSESSED
    reason: str = ""
    urgency: float | None = None
    label: str | None = None
    cause: str | None = None
    requested_priority: RequestedPriority | None = None
    leading_uid: str | None = None
    """The SOP Instance UID of the film that sets the priority."""
    film_uids: tuple[str, ...] = ()
    """Those of the instances that are not excluded, the most urgent first."""


class Study(Record):
    """One patient's instances under one Study Instance UID."""

    id: str
    study_uid: str
    patient: Patient
    waiting_since: datetime
    changed_at: datetime
    """When its instances or its patient last changed. Retention counts from here."""
    accession_number: str = ""
    instances: dict[str, Instance] = Field(default_factory=dict)
    """By SOP Instance UID."""
    triage: TriageSummary = TriageSummary()
    revision: int = 0
    reading: Reading | None = None
    order: Order | None = None
    tagged_priority: RequestedPriority | None = None
    """The highest priority that any of its headers has asked for."""
    prior: PriorCause | None = None
    patient_conflict: bool = False
    """Another patient has instances under the same Study Instance UID."""
    former_patients: tuple[Patient, ...] = ()
    """Details that were corrected. A late film that still carries them does not bring them back."""
    patient_changed_at: datetime | None = None
    rejected: dict[str, str] = Field(default_factory=dict)
    """A fingerprint of each instance that a rejection note named. It is empty if none has come."""
    moved: tuple[str, ...] = ()
    """The instances that were moved from here to another study."""
    sent: SentResult | None = None

    @property
    def withdrawn(self) -> bool:
        """Say whether it has no instance left. It is then kept for its history, and not listed."""
        return not self.instances

    @property
    def leading(self) -> Instance | None:
        """Return the instance that sets the priority."""
        return self.instances.get(self.triage.leading_uid or "")

    @property
    def taken_on(self) -> date | None:
        """Return the latest date of its films."""
        uids = self.triage.film_uids or self.instances
        return max(filter(None, (self.instances[uid].header.taken_on for uid in uids)), default=None)

    def header_of(self, instance: Instance) -> InstanceHeader:
        """Return an instance's header under the patient's current details."""
        header = instance.header
        return header.for_patient(self.patient) if self.is_outdated(header.patient) else header

    def is_outdated(self, patient: Patient) -> bool:
        """Say whether a header's patient details are ones that a correction or a merge has replaced."""
        former_names = {former.name for former in self.former_patients} - {self.patient.name}
        is_former = patient in self.former_patients or patient.name in former_names
        return is_former or not patient.is_same_person(self.patient)


def study_id_of(study_uid: str, patient_id: str, *more: str) -> str:
    """Derive a study's `id`. `more` tells apart two people with one patient ID under one study UID."""
    return hashlib.sha256("\n".join((study_uid, patient_id, *more)).encode()).hexdigest()[:32]
