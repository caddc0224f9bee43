"""One transaction on the worklist: it finds the studies that each event concerns, and applies the rules."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from cxr_triage.worklist import instances, registry, ris, rows, rules
from cxr_triage.worklist.events import (
    Event,
    ExternalEvent,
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
from cxr_triage.worklist.header import InstanceHeader, Patient, PatientId
from cxr_triage.worklist.history import entry_of
from cxr_triage.worklist.message import Subscription
from cxr_triage.worklist.outbox import enqueue
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.study import Instance, Study, study_id_of
from cxr_triage.worklist.tables import LISTED, films, history, studies

type Observer = Callable[[sa.Connection, Transition], None]
"""It is called inside the transaction, once the study's rows are written, or before they are deleted."""

_IDS = sa.select(studies.c.id)
_WITH_STUDY_UID = _IDS.where(studies.c.study_uid == sa.bindparam("uid")).order_by(studies.c.id)
_HOLDING = sa.select(films.c.study_id).where(films.c.sop_instance_uid == sa.bindparam("uid"))
_OF_PATIENT = (studies.c.patient_id == sa.bindparam("patient")) & LISTED
_OLDER = _IDS.where(
    _OF_PATIENT, studies.c.taken_on < sa.bindparam("day"), studies.c.was_old, studies.c.read_at.is_(None)
)
# A newer study that had been read before this one arrived is no evidence: nobody is about to see the patient.
_NEWER = (
    sa.select(studies.c.patient_issuer, sa.func.max(studies.c.taken_on))
    .where(
        _OF_PATIENT,
        studies.c.taken_on > sa.bindparam("day"),
        studies.c.id != sa.bindparam("study"),
        studies.c.has_film,
        studies.c.read_at.is_(None) | (studies.c.read_at >= sa.bindparam("since")),
    )
    .group_by(studies.c.patient_issuer)
)


class Transaction:
    """Applies events on a connection that holds the worklist's write lock."""

    def __init__(
        self,
        connection: sa.Connection,
        now: datetime,
        settings: WorklistSettings,
        subscriptions: Sequence[Subscription],
        observers: Sequence[Observer],
    ) -> None:
        self.transitions: list[Transition] = []
        self._connection = connection
        self._now = now
        self._settings = settings
        self._subscriptions = subscriptions
        self._observers = observers
        self._studies: dict[str, Study] = {}
        self._unsaved: set[str] = set()
        self._ids_by_study_uid: dict[str, list[str]] = {}

    def apply(self, event: ExternalEvent) -> None:
        """Apply an event to each study that it concerns, and then look again at their relatives."""
        start = len(self.transitions)
        match event:
            case InstanceReceived():
                self._receive(event)
            case InstancesRejected():
                self._reject(event)
            case OrderChanged() | ReportFinalized():
                self._follow_order(event)
            case PatientUpdated():
                self._update_patient(event)
            case MarkedRead() | MarkedUnread():
                self.step(event.study_id, event)
        relatives = [study_id for done in self.transitions[start:] for study_id in self._relatives(done)]
        for study_id in dict.fromkeys(relatives):
            self.step(study_id, RelativesChanged())

    def step(self, study_id: str, event: Event) -> None:
        """Apply an event to one study, and write all that follows."""
        study = self._load(study_id)
        transition = rules.apply(study, event, self._context(study, event))
        if transition is None:
            return
        assert transition.after, "No rule deletes a study."
        self._studies[study_id] = transition.after
        is_first = study_id in self._unsaved
        if is_first:
            transition = replace(transition, before=None)
        rows.save(self._connection, transition, self._settings)
        self._unsaved.discard(study_id)
        enqueue(self._connection, study_id, transition.messages, transition.dropped, is_first=is_first)
        if entry := entry_of(transition):
            self._connection.execute(history.insert(), vars(entry) | {"study_id": study_id})
        for observe in self._observers:
            observe(self._connection, transition)
        self.transitions.append(transition)

    def _receive(self, event: InstanceReceived) -> None:
        header = event.header
        uid = header.sop_instance_uid
        holders = self._select(_HOLDING, uid=uid)
        home = next((study for study in holders if _stays(study, header)), None) or self._study_for(header)
        if uid not in home.instances and not instances.is_rejected(home, event):
            for study in holders:
                if _is_same_instance(study.instances[uid], event):
                    event = replace(
                        event, moved_from=study.id, first_received_at=study.instances[uid].received_at
                    )
                    self.step(study.id, InstanceMoved(uid, moved_to=home.id, arrival=event))
        self.step(home.id, event)

    def _reject(self, event: InstancesRejected) -> None:
        note = event.header
        home = self._study_for(note)
        named: dict[str, list[str]] = {}
        for uid in event.sop_instance_uids:
            holders = [
                study
                for study in self._select(_HOLDING, uid=uid)
                if study.study_uid == note.study_uid or study.patient.matches(note.patient)
            ]
            # A note under the wrong patient may come after the corrected film, which must stay.
            is_settled = uid in home.instances or uid in home.moved or uid in home.rejected
            for study in [home] if is_settled or not holders else holders:
                named.setdefault(study.id, []).append(uid)
        for study_id, uids in named.items():
            self.step(study_id, replace(event, sop_instance_uids=tuple(uids)))

    def _follow_order(self, event: OrderChanged | ReportFinalized) -> None:
        if not event.accession_number:
            return
        numbers = [Patient(id=number.id, issuer=number.issuer) for number in event.patient_ids]
        numbers += [registry.survivor_of(self._connection, number) for number in numbers]
        for study in self._select(
            _IDS.where(studies.c.accession_number == event.accession_number, _has_id(numbers))
        ):
            if any(number.matches(study.patient) for number in numbers):
                self.step(study.id, event)
        registry.record_order(self._connection, replace(event, patient_ids=tuple(numbers)), self._now)

    def _update_patient(self, event: PatientUpdated) -> None:
        found = self._select(_IDS.where(_has_id([*event.patient_ids, *event.merged_ids])))
        found = [study for study in found if ris.concerns(event, study.patient)]
        registry.record_update(self._connection, event, [study.patient for study in found], self._now)
        for study in found:
            patient = ris.patient_after(study.patient, event)
            twins = [other for other in self._siblings(study) if patient.matches(other.patient)]
            if twins and patient.id != study.patient.id:
                self._join(self._load(study.id), twins[0])
            else:
                self.step(study.id, event)

    def _join(self, study: Study, twin: Study) -> None:
        """Move the instances of a merged patient to the survivor's entry for the same study."""
        pictures = rows.load_pictures(self._connection, study.id, study.instances)
        for uid, instance in study.instances.items():
            self.step(study.id, InstanceMoved(uid, moved_to=twin.id))
            arrival = InstanceReceived(instance.header, instance.outcome, *pictures[uid])
            self.step(twin.id, replace(arrival, moved_from=study.id, first_received_at=instance.received_at))

    def _study_for(self, header: InstanceHeader) -> Study:
        """Find the study of a header's patient and Study Instance UID, or begin an empty one."""
        patient = registry.survivor_of(self._connection, header.patient)
        existing = self._with_study_uid(header.study_uid)
        same = [study for study in existing if patient.is_same_person(study.patient)]
        renamed = [study for study in existing if header.patient in study.former_patients]
        if same or renamed:
            return min([*same, *renamed], key=lambda study: study.withdrawn)
        candidates = itertools.chain([()], ((str(number),) for number in itertools.count(2)))
        ids = (study_id_of(header.study_uid, patient.id, *more) for more in candidates)
        study_id = next(study_id for study_id in ids if all(study.id != study_id for study in existing))
        study = Study(
            id=study_id,
            study_uid=header.study_uid,
            patient=patient,
            waiting_since=self._now,
            changed_at=self._now,
        )
        self._studies[study_id] = study
        self._unsaved.add(study_id)
        self._ids_by_study_uid[header.study_uid].append(study_id)
        return study

    def _context(self, study: Study, event: Event) -> rules.Context:
        headers = [instance.header for instance in study.instances.values()]
        if isinstance(event, InstanceReceived):
            headers.append(event.header)
        patient = (
            ris.patient_after(study.patient, event) if isinstance(event, PatientUpdated) else study.patient
        )
        return rules.Context(
            now=self._now,
            settings=self._settings,
            subscriptions=self._subscriptions,
            orders=registry.find_orders(
                self._connection, patient, {header.accession_number for header in headers}
            ),
            latest=self._latest(study, event, patient, headers),
            patient_conflict=any(not other.withdrawn for other in self._siblings(study)),
        )

    def _latest(
        self, study: Study, event: Event, patient: Patient, headers: Sequence[InstanceHeader]
    ) -> date | None:
        """Find the date of the patient's latest other study, if this one may be old."""
        days = [
            header.taken_on for header in headers if header.taken_on and header.taken_on < self._now.date()
        ]
        if not (days and patient.id):
            return None
        since = max([study.waiting_since, *(instance.received_at for instance in study.instances.values())])
        if isinstance(event, InstanceReceived):
            earlier = study.instances.get(event.header.sop_instance_uid)
            if earlier is None or earlier.outcome.digest not in ("", event.outcome.digest):
                since = self._now
        keys = {"patient": patient.id, "day": min(days), "study": study.id, "since": since}
        newer = self._connection.execute(_NEWER, keys)
        return max(
            (day for issuer, day in newer if patient.matches(PatientId(id=patient.id, issuer=issuer))),
            default=None,
        )

    def _relatives(self, transition: Transition) -> Iterator[str]:
        """Find the studies that a change may have put in conflict or made priors, or freed of that."""
        before = transition.before
        after = transition.after
        assert after, "Expiry does not pass through here."
        if before is None or before.withdrawn != after.withdrawn:
            yield from (study.id for study in self._siblings(after))
        if before is None or _as_evidence(before) != _as_evidence(after):
            for patient_id, day in {(study.patient.id, study.taken_on) for study in (before, after) if study}:
                if patient_id and day:
                    yield from self._connection.scalars(_OLDER, {"patient": patient_id, "day": day}).all()

    def _siblings(self, study: Study) -> list[Study]:
        return [other for other in self._with_study_uid(study.study_uid) if other.id != study.id]

    def _with_study_uid(self, uid: str) -> list[Study]:
        if uid not in self._ids_by_study_uid:
            self._ids_by_study_uid[uid] = list(self._connection.scalars(_WITH_STUDY_UID, {"uid": uid}))
        return [self._load(study_id) for study_id in self._ids_by_study_uid[uid]]

    def _select(self, ids: sa.Select[Any], **keys: object) -> list[Study]:
        return [self._load(study_id) for study_id in self._connection.scalars(ids, keys).all()]

    def _load(self, study_id: str) -> Study:
        if study_id not in self._studies:
            study = rows.load_study(self._connection, study_id)
            if study is None:
                raise rules.UnknownStudyError
            self._studies[study_id] = study
        return self._studies[study_id]


def _has_id(numbers: Sequence[PatientId]) -> sa.ColumnElement[bool]:
    return studies.c.patient_id.in_({number.id for number in numbers if number.id})


def _stays(study: Study, header: InstanceHeader) -> bool:
    """Say whether an instance that a study holds still belongs there, whatever else has been corrected."""
    patients = (study.patient, study.instances[header.sop_instance_uid].header.patient)
    return study.study_uid == header.study_uid and any(
        header.patient.matches(patient) or header.patient.is_same_person(patient) for patient in patients
    )


def _is_same_instance(stored: Instance, event: InstanceReceived) -> bool:
    """Faulty equipment gives two patients' films one UID. They then share nothing else, and both are kept."""
    old = stored.header
    new = event.header
    return (
        stored.migrated
        or old.study_uid == new.study_uid
        or (bool(old.series_uid) and old.series_uid == new.series_uid)
        or (bool(stored.outcome.digest) and stored.outcome.digest == event.outcome.digest)
    )


def _as_evidence(study: Study) -> tuple[object, ...]:
    return study.patient.id, study.taken_on, bool(study.triage.film_uids)
