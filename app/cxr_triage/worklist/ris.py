"""The steps of `rules.apply` for the RIS's orders, final reports and patient updates."""

from datetime import datetime, timedelta

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.events import OrderChanged, PatientUpdated, ReportFinalized
from cxr_triage.worklist.header import InstanceHeader, Patient, highest_request
from cxr_triage.worklist.study import FinalReport, Instance, Order, Reading, Study

_UNNAMED_READER = "RIS"
_ONE_TRANSFER = timedelta(minutes=1)
"""Instances that arrive within this time of a study's first were sent together."""


def order_after(order: Order | None, event: OrderChanged | ReportFinalized) -> Order:
    """Return what is known of an order once a message about it has come."""
    order = order or Order()
    if isinstance(event, ReportFinalized):
        return _after_report(order, event)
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
    """Mark a study read at its report's time, unless it has a film that matters and is too new for that."""
    order = order_after(study.order, event)
    if order == study.order:
        return study
    if order.report is None and study.reading and study.reading.final_report:
        return study.replace(order=order, reading=None)
    return _read_by_report(study.replace(order=order))


def read_if_reported(study: Study) -> Study:
    """Mark a study read by a report that came before its films did.

    A film that is stat, or that was taken after the report, may be a repeat under the same accession number.
    """
    report = study.order.report if study.order else None
    if report is None or any(
        instance.outcome.priority is Priority.STAT or _is_taken_after(instance.header, report)
        for instance in study.instances.values()
    ):
        return study
    return _read_by_report(study)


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


def _after_report(order: Order, event: ReportFinalized) -> Order:
    """Take a report or its withdrawal, unless the message is a repeat or is out of date."""
    stated_at = event.stated_at or event.at.astimezone()
    known = order.report
    if event.withdrawn:
        if known is None or stated_at < known.stated_at:
            return order
        return order.replace(report=None, report_withdrawn_at=stated_at)
    newest = known.stated_at if known else order.report_withdrawn_at
    if newest and stated_at <= newest:
        return order
    report = FinalReport(
        at=event.at,
        reader=event.reader or _UNNAMED_READER,
        stated_at=stated_at,
        zone_is_guessed=event.zone_is_guessed,
    )
    return order.replace(report=report)


def _read_by_report(study: Study) -> Study:
    """Mark a study read if its report covers it. A reading that is there already stays, with its opinion."""
    report = study.order.report if study.order else None
    if study.reading or study.withdrawn or report is None:
        return study
    first_received_at = min(instance.received_at for instance in study.instances.values())
    for uid in study.triage.film_uids:
        film = study.instances[uid]
        if film.outcome.priority is not Priority.ROUTINE and _is_too_new(film, report, first_received_at):
            return study
    return study.replace(reading=Reading(read_at=report.at, reader=report.reader, final_report=True))


def _is_too_new(film: Instance, report: FinalReport, first_received_at: datetime) -> bool:
    """Say whether a report may have been signed before its reader could see this film."""
    signed_by = report.at + _precision(report)
    if film.refiled_at and film.refiled_at > signed_by:
        return True
    if film.received_at <= signed_by:
        return report.zone_is_guessed and _is_taken_after(film.header, report)
    # A whole study can be slow to reach us, and a report in a wrong zone makes it seem so.
    is_slow = signed_by < first_received_at and film.received_at <= first_received_at + _ONE_TRANSFER
    return not is_slow or _is_taken_after(film.header, report)


def _is_taken_after(header: InstanceHeader, report: FinalReport) -> bool:
    """Compare by the hospital's own clocks. A scanner and its RIS share a zone, whatever ours is."""
    taken_at = header.taken_at
    if taken_at is None:
        return False
    if taken_at.tzinfo is None or report.zone_is_guessed:
        taken_at = taken_at.replace(tzinfo=report.stated_at.tzinfo)
    return taken_at - report.stated_at > _precision(report)


def _precision(report: FinalReport) -> timedelta:
    """HL7 often gives a time only to the minute."""
    return timedelta(seconds=1 if report.stated_at.second else 60)
