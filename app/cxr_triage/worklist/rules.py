"""A study's rules: one pure function from its state and an event to its new state and what must be sent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime

from cxr_triage.errors import TriageError
from cxr_triage.triage.priority import Priority
from cxr_triage.worklist import instances, ranking, ris
from cxr_triage.worklist.dispatch import Dispatch, Outgoing, statements_of
from cxr_triage.worklist.events import (
    Event,
    InstanceMoved,
    InstanceReceived,
    InstancesRejected,
    MarkedRead,
    MarkedUnread,
    OrderChanged,
    PatientUpdated,
    RelativesChanged,
    ReportFinalized,
)
from cxr_triage.worklist.message import Subscription
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.study import Order, Reading, Study


class UnknownStudyError(TriageError):
    """The study has expired, has been withdrawn, or never was."""

    def __init__(self) -> None:
        super().__init__("unknown_study", "There is no such study. It may have expired or been withdrawn.")


class StudyChangedError(TriageError):
    """A mark was refused, because the reader has not seen the study as it is now."""

    def __init__(self, message: str) -> None:
        super().__init__("study_changed", message)


@dataclass(frozen=True)
class Context:
    """All that the rules know beyond the study itself."""

    now: datetime
    settings: WorklistSettings
    subscriptions: Sequence[Subscription] = ()
    orders: Mapping[str, Order] = field(default_factory=dict)
    """What the RIS has said about this patient, by accession number."""
    latest: date | None = None
    """The latest date among the patient's other studies."""
    patient_conflict: bool = False
    """Another patient has instances under this Study Instance UID."""


@dataclass(frozen=True)
class Transition:
    """What an event did to one study."""

    event: Event
    before: Study | None
    """None if the event made the study."""
    after: Study | None
    """None if it has expired."""
    at: datetime
    messages: Sequence[Outgoing] = ()
    dropped: Mapping[str, datetime] = field(default_factory=dict)
    """The held messages that are no longer to be sent: when each subject's were due."""


def apply(study: Study, event: Event, context: Context) -> Transition | None:
    """Return what an event does to a study, or None if it changes nothing.

    A study that does not exist yet is one with no instances. A mark may raise `StudyChangedError` or
    `UnknownStudyError`.
    """
    before = instances.complete_migrated(study, event)
    changed = _change(before, event, context.now)
    if changed == before and not isinstance(event, RelativesChanged):
        return None
    after = _settle(before, changed, event, context)
    if after == before:
        return None
    old = statements_of(before)
    new = statements_of(after)
    if old != new or after.reading != before.reading:
        after = after.replace(revision=before.revision + 1)
    dispatch = Dispatch(after, context.subscriptions, context.now)
    dispatch.compare(before, old, new, _why_withdrawn(event))
    return Transition(event, study, dispatch.study, context.now, dispatch.outgoing, dispatch.dropped)


def _change(study: Study, event: Event, now: datetime) -> Study:
    """Record what the event says. What follows from that is left to `_settle`."""
    match event:
        case InstanceReceived():
            return instances.receive(study, event, now)
        case InstancesRejected():
            return instances.reject(study, event)
        case InstanceMoved():
            return instances.move_out(study, event)
        case OrderChanged():
            return study.replace(order=ris.order_after(study.order, event))
        case ReportFinalized():
            return ris.finalize(study, event)
        case PatientUpdated():
            return ris.update_patient(study, event)
        case MarkedRead():
            _check_mark(study, event)
            reading = Reading(read_at=now, reader=event.reader, agrees=event.agrees, findings=event.findings)
            return study.replace(reading=reading)
        case MarkedUnread():
            _check_mark(study, event)
            return study.replace(reading=None)
    return study


def _check_mark(study: Study, mark: MarkedRead | MarkedUnread) -> None:
    if study.withdrawn:
        raise UnknownStudyError
    reading = study.reading
    by_another = reading is not None and reading.reader != mark.reader
    if mark.revision is None:
        if by_another and reading and (reading.agrees is not None or reading.findings):
            raise StudyChangedError("Another reader has given an opinion. Send the `revision` to replace it.")
    elif mark.revision != study.revision:
        what = "Another reader has read this study" if by_another else "This study has changed"
        raise StudyChangedError(f"{what} since you opened it. Look at it again first.")


def _settle(before: Study, study: Study, event: Event, context: Context) -> Study:
    """Work out all that follows from a study's instances, its order and its relatives."""
    study = _link_order(before, instances.with_accession_number(study), context)
    study = study.replace(triage=ranking.summarise(study))
    if before.withdrawn and not study.withdrawn:
        arrived = min(instance.received_at for instance in study.instances.values())
        study = ris.read_if_reported(study.replace(reading=None, waiting_since=arrived))
    elif study.reading and _needs_another_look(before, study, event):
        study = study.replace(reading=None, waiting_since=context.now)
    elif study.order != before.order and not isinstance(event, OrderChanged | ReportFinalized):
        study = ris.read_if_reported(study)
    if any(getattr(study, name) != getattr(before, name) for name in ("instances", "patient", "rejected")):
        study = study.replace(changed_at=context.now)
    return study.replace(
        prior=ranking.prior_cause(study, context.latest, context.settings),
        patient_conflict=context.patient_conflict and not study.withdrawn,
    )


def _link_order(before: Study, study: Study, context: Context) -> Study:
    """Join the order of the study's accession number. A final report for another number no longer counts."""
    if study.accession_number != before.accession_number:
        is_reported = study.reading is not None and study.reading.final_report
        study = study.replace(order=None, reading=None if is_reported else study.reading)
        if not before.withdrawn:
            study = instances.refile(study, context.now)
    return study.replace(order=study.order or context.orders.get(study.accession_number))


def _needs_another_look(before: Study, study: Study, event: Event) -> bool:
    """Say whether a read study has risen in priority, or has a new picture that is not routine."""
    if study.withdrawn or study.reading is None:
        return False
    if isinstance(event, InstanceReceived) and event.header.sop_instance_uid in study.triage.film_uids:
        uid = event.header.sop_instance_uid
        outcome = study.instances[uid].outcome
        seen = before.instances[uid].outcome if uid in before.triage.film_uids else None
        is_news = seen is None or outcome.digest != seen.digest or outcome.priority.rank < seen.priority.rank
        if is_news and outcome.priority is not Priority.ROUTINE:
            return True
    if study.order and study.order.report and not isinstance(event, InstanceReceived):
        return False  # A RIS repeats an order's priority in the messages that follow its report.
    return study.triage.priority.rank < before.triage.priority.rank


def _why_withdrawn(event: Event) -> str:
    match event:
        case InstancesRejected():
            return f"The film was withdrawn: {event.reason}."
        case InstanceMoved():
            return "The film was filed under the wrong patient or study, and has been moved."
    return "This result no longer applies to the study."
