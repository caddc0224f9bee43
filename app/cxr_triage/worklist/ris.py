"""The steps of `rules.apply` for the RIS's orders, final reports and patient updates."""

from datetime import date, datetime, timedelta

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized
from cxr_triage.worklist.header import InstanceHeader, Patient, highest_request
from cxr_triage.worklist.study import Order, Reading, Study

_UNNAMED_READER = "RIS"
_CLOCK_SKEW = timedelta(minutes=1)
"""HL7 often gives a time only to the minute."""


def order_after(order: Order | None, event: OrderChanged | ReportFinalized) -> Order:
    """Return what is known of an order once a message about it has come."""
    order = order or Order()
    if isinstance(event, ReportFinalized):
        if order.reported_at and event.at <= order.reported_at:
            return order
        return order.replace(reported_at=event.at, reported_by=event.reader or _UNNAMED_READER)
    order = order.replace(
        placer_number=event.placer_number or order.placer_number,
        filler_number=event.filler_number or order.filler_number,
    )
    is_late = order.changed_at is not None and event.at < order.changed_at
    if is_late or not (event.priority or event.cancelled):
        return order
    priority = None if event.cancelled else highest_request([event.priority])
    if priority == order.priority and not event.cancelled:
        return order.replace(changed_at=event.at)
    lowered = order.lowered or event.cancelled or highest_request((priority, order.priority)) != priority
    return order.replace(priority=priority, lowered=lowered, changed_at=event.at)


def finalize(study: Study, event: ReportFinalized) -> Study:
    """Mark a study read at its report's time, unless a film that matters has joined it since."""
    order = order_after(study.order, event)
    if order == study.order:
        return study
    study = study.replace(order=order)
    films = [study.instances[uid] for uid in study.triage.film_uids]
    later = [film for film in films if film.received_at > event.at + _CLOCK_SKEW]
    # If every film came later, they were all just slow to reach us.
    if len(later) < len(films) and any(film.outcome.priority is not Priority.ROUTINE for film in later):
        return study
    return _read_by_report(study, order)


def read_if_reported(study: Study) -> Study:
    """Mark a study read by a report that came before its films did.

    A film that is stat, or that was taken after the report, may be a repeat under the same accession number.
    """
    order = study.order
    if order is None or order.reported_at is None:
        return study
    for instance in study.instances.values():
        taken_at = _taken_at(instance.header)
        is_later = taken_at is not None and taken_at > order.reported_at + _CLOCK_SKEW
        if is_later or instance.outcome.priority is Priority.STAT:
            return study
    return _read_by_report(study, order)


def update_patient(study: Study, event: PatientUpdated) -> Study:
    """Give a study its patient's new details. It keeps its `id`, its place and its reading."""
    is_late = study.patient_changed_at is not None and event.at < study.patient_changed_at
    patient = patient_after(study.patient, event)
    if is_late:
        patient = study.patient.replace(id=patient.id, issuer=patient.issuer)
    if patient == study.patient:
        return study
    known = (instance.header.patient for instance in study.instances.values())
    former = dict.fromkeys((*study.former_patients, study.patient, *known))
    former.pop(patient, None)
    return study.replace(
        patient=patient,
        former_patients=tuple(former),
        patient_changed_at=study.patient_changed_at if is_late else event.at,
    )


def concerns(event: PatientUpdated, patient: Patient) -> bool:
    """Say whether an update is about this patient, by either of its lists of numbers.

    Each list has the hospital's own number first. The rest may be other hospitals' numbers, and equal
    another patient's here, so where a film names no issuer the name or the birth date must agree too.
    """
    family_name = patient.name.partition("^")[0].casefold()
    is_alike = (patient.birth_date is not None and patient.birth_date == event.birth_date) or (
        bool(family_name) and family_name == (event.name or "").partition("^")[0].casefold()
    )
    return any(
        number.matches(patient) and (place == 0 or is_alike or bool(number.issuer and patient.issuer))
        for numbers in (event.patient_ids, event.merged_ids)
        for place, number in enumerate(numbers)
    )


def patient_after(patient: Patient, event: PatientUpdated) -> Patient:
    """Return a patient's details after an update, and under the surviving number after a merge."""
    if gone := next((number for number in event.merged_ids if number.matches(patient)), None):
        same_issuer = (number for number in event.patient_ids if number.issuer == gone.issuer)
        survivor = next(same_issuer, event.patient_ids[0])
        # A PACS that gave no issuer would take a result with one for another patient's.
        patient = patient.replace(
            id=survivor.id, issuer=patient.issuer and (survivor.issuer or patient.issuer)
        )
    if event.name is not None:
        patient = patient.replace(name=event.name)
    if event.birth_date is not None:
        patient = patient.replace(birth_date=event.birth_date or None)
    if event.sex is not None:
        patient = patient.replace(sex=event.sex)
    return patient


def _read_by_report(study: Study, order: Order) -> Study:
    """A reading that is there already stays, with its opinion."""
    if study.reading or study.withdrawn or order.reported_at is None:
        return study
    return study.replace(
        reading=Reading(read_at=order.reported_at, reader=order.reported_by, final_report=True)
    )


def _taken_at(header: InstanceHeader) -> datetime | None:
    """Without a zone, the time is taken to be this machine's."""
    if header.taken_on is None or not date(1971, 1, 1) < header.taken_on < date(9999, 1, 1):
        return None
    text = f"{header.taken_on:%Y%m%d}T{header.taken_time[:6] or '00'}{header.utc_offset}"
    return datetime.fromisoformat(text).astimezone()
