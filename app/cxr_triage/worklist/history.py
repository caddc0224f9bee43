"""A study's history: what each change did, in words for a reader. It is deleted with its study."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from cxr_triage.triage.wording import in_words
from cxr_triage.worklist.events import (
    InstanceMoved,
    InstanceReceived,
    InstancesRejected,
    MarkedRead,
    MarkedUnread,
    OrderChanged,
    PatientUpdated,
    ReportFinalized,
)
from cxr_triage.worklist.header import Patient
from cxr_triage.worklist.outcome import Outcome
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.study import Instance, Study

SERVICE = "service"
"""The actor of whatever no reader did."""

_OPINIONS = {True: "agreed with the result", False: "disagreed with the result", None: "gave no opinion"}


@dataclass(frozen=True)
class HistoryEntry:
    """One change to a study."""

    at: datetime
    revision: int
    kind: str
    """One of `film`, `correction`, `move`, `rejection`, `order`, `report`, `patient`, `read` and `unread`."""
    actor: str
    text: str


def entry_of(transition: Transition) -> HistoryEntry | None:
    """Describe a change, with whatever it replaced. One that a reader would not notice has no entry."""
    after = transition.after
    assert after, "An expired study has no history."
    before = transition.before or after.replace(instances={}, reading=None, revision=0)
    kind, sentences = _describe(transition, before, after)
    if not sentences:
        return None
    event = transition.event
    is_mark = isinstance(event, MarkedRead | MarkedUnread)
    if before.reading and not after.reading and not is_mark:
        sentences.append("The study is unread again.")
    actor = event.reader if isinstance(event, MarkedRead | MarkedUnread | ReportFinalized) else ""
    return HistoryEntry(transition.at, after.revision, kind, actor or SERVICE, " ".join(sentences))


def _describe(transition: Transition, before: Study, after: Study) -> tuple[str, list[str]]:
    gone = [instance for uid, instance in before.instances.items() if uid not in after.instances]
    match event := transition.event:
        case InstanceReceived():
            return _describe_instance(event, before, after)
        case InstanceMoved():
            return "move", [
                f"A film was moved to another study. It was {_result(film.outcome)}" for film in gone
            ]
        case InstancesRejected():
            return "rejection", [
                f"A film was withdrawn ({event.reason}). It was {_result(film.outcome)}" for film in gone
            ]
        case OrderChanged() if event.cancelled:
            return "order", ["The order was cancelled."]
        case OrderChanged() if before.triage.requested_priority != after.triage.requested_priority:
            return "order", [f"The order's priority is now {after.triage.requested_priority or 'routine'}."]
        case ReportFinalized() if event.withdrawn:
            return "report", ["The final report was withdrawn."]
        case ReportFinalized():
            return "report", [
                "A final report arrived." if after.reading else "A final report arrived, older than a film."
            ]
        case PatientUpdated():
            return "patient", list(_patient_changes(before.patient, after.patient))
        case MarkedRead():
            seen = ", ".join(name for name, present in (event.findings or {}).items() if present)
            return "read", [
                f"Marked read, and {_OPINIONS[event.agrees]}.",
                *([f"Seen: {seen}."] if seen else []),
            ]
        case MarkedUnread():
            return "unread", ["Marked unread."]
    return "", []


def _describe_instance(event: InstanceReceived, before: Study, after: Study) -> tuple[str, list[str]]:
    uid = event.header.sop_instance_uid
    old = before.instances.get(uid)
    new = after.instances.get(uid)
    if new is None or (old is None and new.outcome.excluded and not before.withdrawn):
        return "", []
    if old:
        return "correction", list(_corrections(old, new))
    if event.moved_from:
        return "move", [f"A film was moved here from another study. It is {_result(new.outcome)}"]
    return "film", [f"A film arrived. It is {_result(new.outcome)}"]


def _corrections(old: Instance, new: Instance) -> Iterator[str]:
    if old.migrated:  # Only the patient's name and ID were kept.
        known = new.header.patient.replace(id=old.header.patient.id, name=old.header.patient.name)
        old = old.replace(
            header=old.header.replace(patient=known), outcome=old.outcome.replace(digest=new.outcome.digest)
        )
    yield from _patient_changes(old.header.patient, new.header.patient)
    yield from _changed("accession number", old.header.accession_number, new.header.accession_number)
    yield from _changed("date", old.header.taken_on, new.header.taken_on)
    if old.outcome != new.outcome:
        what = "was assessed again" if old.outcome.digest == new.outcome.digest else "came with other pixels"
        yield f"A film {what}, and is now {in_words(new.outcome.priority)}. It was {_result(old.outcome)}"


def _patient_changes(old: Patient, new: Patient) -> Iterator[str]:
    yield from _changed("patient ID", old.id, new.id)
    yield from _changed("issuer of the patient ID", old.issuer, new.issuer)
    yield from _changed("patient's name", old.name, new.name)
    yield from _changed("birth date", old.birth_date, new.birth_date)
    yield from _changed("patient's sex", old.sex, new.sex)


def _changed(what: str, old: object, new: object) -> Iterator[str]:
    if old != new:
        yield f"The {what} changed from {old or 'none'} to {new or 'none'}."


def _result(outcome: Outcome) -> str:
    model = outcome.assessment.model if outcome.assessment else None
    by_model = f", by {model.name} {model.version}" if model else ""
    return f"{in_words(outcome.priority)}{by_model}: {outcome.reason}"
