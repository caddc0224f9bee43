"""From a study to its rows in the database, and back."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from cxr_triage.worklist import ranking
from cxr_triage.worklist.events import InstanceReceived
from cxr_triage.worklist.header import Patient, Record, RequestedPriority
from cxr_triage.worklist.outcome import Rows
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.search import search_text
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.study import Instance, Order, Reading, SentResult, Study
from cxr_triage.worklist.tables import films, studies

_OF_STUDY = films.c.study_id == sa.bindparam("study")
_THE_FILM = _OF_STUDY & (films.c.sop_instance_uid == sa.bindparam("film"))
_THE_STUDY = studies.c.id == sa.bindparam("study")
# One statement, so that a reader outside a transaction never gets the films of another revision.
_SELECT_STUDY = sa.select(studies, films.c.instance).outerjoin(films).where(_THE_STUDY)


class _State(Record):
    """The part of a study that has no columns of its own."""

    order: Order | None = None
    tagged_priority: RequestedPriority | None = None
    former_patients: tuple[Patient, ...] = ()
    patient_changed_at: datetime | None = None
    rejected: dict[str, str] = {}  # noqa: RUF012
    moved: tuple[str, ...] = ()
    sent: SentResult | None = None


def load_study(connection: sa.Connection, study_id: str) -> Study | None:
    """Read a study with all its instances, but not their pictures."""
    rows = connection.execute(_SELECT_STUDY, {"study": study_id}).all()
    if not rows:
        return None
    row = rows[0]
    instances = [Instance.model_validate_json(film.instance) for film in rows if film.instance]
    study = Study(
        id=row.id,
        study_uid=row.study_uid,
        patient=patient_of(row),
        accession_number=row.accession_number,
        waiting_since=row.waiting_since,
        changed_at=row.changed_at,
        instances={instance.header.sop_instance_uid: instance for instance in instances},
        revision=row.revision,
        reading=_reading_of(row),
        prior=row.prior_cause,
        patient_conflict=row.patient_conflict,
        **vars(_State.model_validate_json(row.state)),
    )
    return study.replace(triage=ranking.summarise(study))


def patient_of(row: sa.Row[Any]) -> Patient:
    """Read the patient from a row of `studies`."""
    return Patient(
        id=row.patient_id,
        issuer=row.patient_issuer,
        name=row.patient_name,
        birth_date=row.birth_date,
        sex=row.sex,
    )


def load_pictures(
    connection: sa.Connection, study_id: str, uids: Collection[str]
) -> dict[str, tuple[bytes | None, dict[str, Rows]]]:
    """Read the picture and the class heatmaps of some of a study's instances, by SOP Instance UID."""
    query = sa.select(films.c.sop_instance_uid, films.c.picture, films.c.heatmaps)
    rows = connection.execute(query.where(_OF_STUDY, films.c.sop_instance_uid.in_(uids)), {"study": study_id})
    return {row.sop_instance_uid: (row.picture, row.heatmaps) for row in rows}


def save(connection: sa.Connection, transition: Transition, settings: WorklistSettings) -> None:
    """Write a study's row, and those of its instances that have changed."""
    before = transition.before
    study = transition.after
    assert study, "An expired study is deleted, and not saved."
    row = _study_row(study, transition.at, settings)
    if before is None:
        connection.execute(studies.insert(), row | {"id": study.id})
    else:
        connection.execute(studies.update().where(_THE_STUDY), row | {"study": study.id})

    stored = before.instances if before else {}
    for uid in stored.keys() - study.instances.keys():
        connection.execute(films.delete().where(_THE_FILM), {"study": study.id, "film": uid})
    included = set(study.triage.film_uids)
    flipped = included.symmetric_difference(before.triage.film_uids if before else ())
    for uid, instance in study.instances.items():
        if uid not in flipped and (instance is stored.get(uid) or instance == stored.get(uid)):
            continue
        row = {
            "rank": instance.outcome.priority.rank if uid in included else ranking.EXCLUDED_RANK,
            "urgency": instance.outcome.urgency,
            "instance": instance.model_dump_json(),
        }
        event = transition.event
        if isinstance(event, InstanceReceived) and instance.outcome is event.outcome:
            row |= {"picture": event.picture, "heatmaps": event.heatmaps}
        if uid in stored:
            connection.execute(films.update().where(_THE_FILM), row | {"study": study.id, "film": uid})
        else:
            connection.execute(films.insert(), row | {"study_id": study.id, "sop_instance_uid": uid})


def _reading_of(row: sa.Row[Any]) -> Reading | None:
    if row.read_at is None:
        return None
    return Reading(
        read_at=row.read_at,
        reader=row.read_by or "",
        agrees=row.agrees,
        findings=row.reader_findings,
        final_report=row.final_report,
    )


def _study_row(study: Study, now: datetime, settings: WorklistSettings) -> dict[str, Any]:
    patient = study.patient
    triage = study.triage
    reading = study.reading
    leading = study.leading
    shown = [study.instances[uid] for uid in triage.film_uids] or list(study.instances.values())
    assessments = [film.outcome.assessment for film in shown if film.outcome.assessment]
    taken_on = study.taken_on
    times = [film.header.taken_time for film in shown if film.header.taken_on == taken_on]
    return {
        "study_uid": study.study_uid,
        "patient_id": patient.id,
        "patient_issuer": patient.issuer,
        "patient_name": patient.name,
        "birth_date": patient.birth_date,
        "sex": patient.sex,
        "accession_number": study.accession_number,
        "search_text": search_text(patient.name, patient.id, study.accession_number),
        "description": leading.header.study_description if leading else "",
        "taken_on": taken_on,
        "taken_time": max(times, default=""),
        "requested_priority": triage.requested_priority,
        "rank": triage.priority.rank,
        "tier": ranking.tier_of(study, now, settings),
        "turn_at": ranking.turn_at(triage.priority, triage.urgency, study.waiting_since, settings),
        "prior": study.prior is not None,
        "prior_cause": study.prior,
        "was_old": ranking.was_old(study, settings),
        "has_film": bool(triage.film_uids),
        "withdrawn": study.withdrawn,
        "patient_conflict": study.patient_conflict,
        "urgency": triage.urgency,
        "label": triage.label,
        "findings": list(dict.fromkeys(name for assessment in assessments for name in assessment.present)),
        "cause": triage.cause,
        "reason": triage.reason,
        "revision": study.revision,
        "waiting_since": study.waiting_since,
        "changed_at": study.changed_at,
        "read_at": reading.read_at if reading else None,
        "read_by": reading.reader if reading else None,
        "agrees": reading.agrees if reading else None,
        "reader_findings": reading.findings if reading else None,
        "final_report": reading.final_report if reading else False,
        "state": _State.model_validate(study, from_attributes=True).model_dump_json(),
    }
