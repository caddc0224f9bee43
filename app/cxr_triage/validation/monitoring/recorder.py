"""The worklist's observer that writes the monitoring record, in the transaction of each change."""

import secrets
from datetime import UTC

import numpy as np
import sqlalchemy as sa

from cxr_triage.inference.bundle import WEIGHTS
from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring.candidate import Candidate
from cxr_triage.validation.monitoring.drift import picture_statistics
from cxr_triage.validation.monitoring.record import (
    CHILD,
    FEATURE_TYPE,
    UNKNOWN,
    FilmEntry,
    ReadingEntry,
    Result,
    UnreadEntry,
    WithdrawalEntry,
    append,
    features,
    links,
    to_the_hour,
)
from cxr_triage.worklist.events import InstanceReceived, InstancesRejected, MarkedUnread
from cxr_triage.worklist.outcome import Outcome
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.study import Reading, Study
from cxr_triage.worklist.tables import now, studies

_AGE_BANDS = {18: CHILD, 40: "18-39", 65: "40-64", 80: "65-79"}
"""By the age at which each ends. The last band is open, since a great age can single a patient out."""

_VIEWS = frozenset({"AP", "PA", "LL", "RL", "LLD", "RLD", "LLO", "RLO"})
"""The defined terms of View Position (PS3.3 C.8.1.1). Anything else is free text, and is not kept."""

_LONGEST_NAME = 64
_EXPIRED_IN_PACS = "Data Retention Policy Expired"

_OF_STUDY = links.c.study_id == sa.bindparam("worklist_id")
_TOKENS = sa.select(links.c.sop_instance_uid, links.c.study, links.c.film).where(_OF_STUDY)
_UNLINK = links.delete().where(_OF_STUDY, links.c.sop_instance_uid == sa.bindparam("uid"))
_LINK = links.insert()


class Recorder:
    """Compares a study's state before and after each event, and records what differs.

    A film that is sent again changes no state, and so leaves no entry.
    """

    def __init__(self, model: Manifest, *, shadow: bool, candidate: Candidate | None = None) -> None:
        self._model = model
        self._shadow = shadow
        self._candidate = candidate

    def __call__(self, connection: sa.Connection, transition: Transition) -> None:
        """Record what an event did to a study. A study that expires stays in the record."""
        event = transition.event
        before = transition.before
        after = transition.after
        if after is None:
            return
        earlier = _films_of(before) if before else {}
        films = _films_of(after)
        # A PACS that deletes an old film does not say that anything was wrong with it.
        if not (isinstance(event, InstancesRejected) and event.reason == _EXPIRED_IN_PACS):
            for uid in earlier.keys() - films.keys():
                _record_withdrawal(connection, after, uid)
        if isinstance(event, InstanceReceived):
            uid = event.header.sop_instance_uid
            if uid in films and films[uid] != earlier.get(uid):
                self._record_film(connection, event, after)
        if after.reading == (before.reading if before else None):
            return
        if after.reading:
            _record_reading(connection, after, after.reading)
        # A study that a new film reopens was read all the same, so only an undone mark is taken back.
        elif isinstance(event, MarkedUnread) and (study := _study_token(connection, after)):
            append(connection, UnreadEntry(study=study, at=to_the_hour(now())))

    def _record_film(self, connection: sa.Connection, event: InstanceReceived, study: Study) -> None:
        header = event.header
        uid = header.sop_instance_uid
        tokens = {row.sop_instance_uid: row for row in connection.execute(_TOKENS, {"worklist_id": study.id})}
        if uid in tokens:
            connection.execute(_UNLINK, {"worklist_id": study.id, "uid": uid})
        assessment = event.assessment
        refused = Result(
            model=Result.name_of(self._model),
            priority=Priority.NOT_ASSESSED,
            refusal=event.outcome.cause or UNKNOWN,
        )
        entry = FilmEntry(
            study=next((row.study for row in tokens.values()), None) or _new_token(),
            film=tokens[uid].film if uid in tokens else _new_token(),
            at=to_the_hour(study.instances[uid].received_at.astimezone(UTC)),
            station=header.station[:_LONGEST_NAME] or UNKNOWN,
            maker=header.manufacturer[:_LONGEST_NAME] or UNKNOWN,
            view=header.view_position if header.view_position in _VIEWS else UNKNOWN,
            age_band=age_band(header.age_years),
            shadow=self._shadow,
            prior=study.prior is not None,
            # Some scanners send their raw image beside each finished film.
            excluded=event.outcome.excluded or event.outcome.cause == "for_processing",
            result=Result.of(assessment) if assessment else refused,
            picture=tuple(picture_statistics(assessment.film.pixels)) if assessment else None,
        )
        vector = assessment.outputs.get("features") if assessment else None
        link = {
            "study_id": study.id,
            "sop_instance_uid": uid,
            "study": entry.study,
            "film": entry.film,
            "encoder": self._model.checksums[WEIGHTS],
            "features": None if vector is None else np.asarray(vector, FEATURE_TYPE).tobytes(),
        }
        connection.execute(_LINK, link)
        append(connection, entry)
        if self._candidate and assessment:
            self._candidate.offer(entry, assessment.film)


def age_band(years: float | None) -> str:
    """Return the band that stands for an age in the record."""
    if years is None:
        return UNKNOWN
    return next((band for end, band in _AGE_BANDS.items() if years < end), "80+")


def _films_of(study: Study) -> dict[str, Outcome]:
    """Return the outcome of each instance but those that were set aside unseen, such as dose reports."""
    outcomes = {uid: instance.outcome for uid, instance in study.instances.items()}
    return {uid: outcome for uid, outcome in outcomes.items() if outcome.digest or not outcome.excluded}


def _new_token() -> str:
    return secrets.token_hex(8)


def _study_token(connection: sa.Connection, study: Study) -> str | None:
    """Return the study's token. One from before there was a record has none."""
    row = connection.execute(_TOKENS, {"worklist_id": study.id}).first()
    return row.study if row else None


def _record_withdrawal(connection: sa.Connection, study: Study, uid: str) -> None:
    for row in connection.execute(_TOKENS, {"worklist_id": study.id}).all():
        if row.sop_instance_uid == uid:
            append(connection, WithdrawalEntry(study=row.study, film=row.film, at=to_the_hour(now())))


def _record_reading(connection: sa.Connection, study: Study, reading: Reading) -> None:
    token = _study_token(connection, study)
    if token is None:
        return
    has_verdict = reading.agrees is not None or reading.findings is not None
    if has_verdict:
        _keep_features(connection, study, token)
    seconds = (reading.read_at - study.waiting_since).total_seconds()
    entry = ReadingEntry(
        study=token,
        at=to_the_hour(reading.read_at.astimezone(UTC)),
        priority=study.triage.priority,
        # A report may be older than the film's arrival, which then tells nothing about waiting.
        seconds=None if study.prior or seconds < 0 else round(seconds),
        agrees=reading.agrees,
        findings=reading.findings,
        patient=_patient_token(connection, study) if has_verdict else None,
    )
    append(connection, entry)


def _keep_features(connection: sa.Connection, study: Study, token: str) -> None:
    """Copy the features of a study's films to where they outlive it."""
    waiting = sa.select(*(links.c[column.name] for column in features.c)).where(
        links.c.study_id == study.id, links.c.features.is_not(None)
    )
    connection.execute(features.delete().where(features.c.study == token))
    connection.execute(features.insert().from_select(features.c.keys(), waiting))


def _patient_token(connection: sa.Connection, study: Study) -> str:
    """Return the token of the patient's other studies in the worklist, or a new one, and pass it on.

    Cross-validation must not train on one film of a patient and test on the next.
    """
    is_theirs = studies.c.patient_id == study.patient.id if study.patient.id else studies.c.id == study.id
    known = sa.select(links.c.patient).join(studies).where(is_theirs, links.c.patient.is_not(None))
    token = connection.scalar(known.limit(1)) or _new_token()
    connection.execute(links.update().where(links.c.study_id == study.id), {"patient": token})
    return token
