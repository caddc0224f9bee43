"""Every change to the worklist. Each is one transaction that begins by locking its study."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from cxr_triage.delivery.outbox import Kind, Parcel, enqueue
from cxr_triage.worklist.listing import searchable
from cxr_triage.worklist.ranking import Standing, highest, standing_of, supersedes, tier_of
from cxr_triage.worklist.records import Arrival, Outcome, Rank
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.tables import deliveries, films, now, studies

_UNREAD = {"read_at": None, "read_by": None, "agrees": None}
_EXPIRY_BATCH = 100

_STUDY = studies.c.id == sa.bindparam("study")
_FILM = sa.and_(films.c.study_id == sa.bindparam("study"), films.c.sop_instance_uid == sa.bindparam("film"))
_STANDINGS = sa.select(films.c.sop_instance_uid, *(films.c[name] for name in Standing._fields)).where(
    films.c.study_id == sa.bindparam("study")
)


class Store:
    def __init__(self, engine: sa.Engine, settings: WorklistSettings) -> None:
        self._engine, self._settings = engine, settings
        insert = sqlite.insert(studies) if engine.name == "sqlite" else postgresql.insert(studies)
        self._lock_or_create = insert.on_conflict_do_update(
            index_elements=[studies.c.id], set_={"revision": studies.c.revision}
        ).returning(studies)

    def add(self, arrival: Arrival, outcome: Outcome, parcels: Sequence[Parcel] = ()) -> None:
        """Commit a film with what must be delivered for it. One that is here already changes nothing."""
        keys = {"study": arrival.study_id, "film": arrival.sop_instance_uid}
        with self._engine.begin() as connection:
            study = connection.execute(self._lock_or_create, _new_study(arrival)).one()
            known = {row[0]: Standing(*row[1:]) for row in connection.execute(_STANDINGS, keys)}
            earlier = known.get(arrival.sop_instance_uid)
            is_news = earlier is None or supersedes(outcome.rank, Rank(earlier.rank))
            requested = highest(study.requested_priority, arrival.requested)
            if not is_news and requested == study.requested_priority:
                return
            if is_news:
                film = known[arrival.sop_instance_uid] = self._standing(arrival, outcome, earlier)
                if earlier:
                    connection.execute(films.delete().where(_FILM), keys)
                connection.execute(films.insert(), _new_film(arrival, outcome, film))

            standing = standing_of(list(known.values()), requested)
            tier = tier_of(standing.rank, prior=standing.prior)
            change = standing._asdict() | {"requested_priority": requested, "changed_at": now()}
            moved = study.revision == 0 or tier != tier_of(study.rank, prior=study.prior)
            matters = moved or (is_news and outcome.rank != Rank.ASIDE)
            if moved:
                change["tier"] = tier
            if matters:
                change["revision"] = study.revision + 1
            if study.read_at and (standing.rank < study.rank or (is_news and outcome.rank < Rank.ROUTINE)):
                change |= _UNREAD | {"waiting_since": now(), "tier": tier}
            connection.execute(studies.update().where(_STUDY), change | {"study": study.id})
            due = [parcel for parcel in parcels if (matters if parcel.kind is Kind.WEBHOOK else is_news)]
            enqueue(connection, study.id, due, tier=tier)

    def mark_read(self, study_id: str, *, by: str, agrees: bool | None, revision: int | None = None) -> bool:
        """False if there is no such study, or it has changed since `revision`."""
        unchanged = sa.true() if revision is None else studies.c.revision == revision
        return self._update(study_id, {"read_at": now(), "read_by": by, "agrees": agrees}, unchanged)

    def mark_unread(self, study_id: str) -> bool:
        return self._update(study_id, _UNREAD)

    def promote_overdue(self) -> None:
        """What has waited too long takes its turn among the urgent studies, so never before a stat one."""
        overdue = _unlocked(
            studies.c.read_at.is_(None),
            studies.c.tier.in_([Rank.NOT_ASSESSED, Rank.ROUTINE]),
            studies.c.waiting_since < now() - timedelta(hours=self._settings.max_wait_hours),
        )
        with self._engine.begin() as connection:
            connection.execute(studies.update().where(studies.c.id.in_(overdue)), {"tier": Rank.URGENT})

    def expire(self) -> int:
        """Delete a batch of studies that are past retention with nothing to deliver. Says how many."""
        expired = _unlocked(
            studies.c.changed_at < now() - timedelta(days=self._settings.retention_days),
            ~sa.exists().where(deliveries.c.study_id == studies.c.id),
        ).limit(_EXPIRY_BATCH)
        with self._engine.begin() as connection:
            return connection.execute(studies.delete().where(studies.c.id.in_(expired))).rowcount

    def _update(self, study_id: str, change: dict[str, Any], *conditions: sa.ColumnElement[bool]) -> bool:
        update = studies.update().where(studies.c.id == study_id, *conditions)
        with self._engine.begin() as connection:
            return connection.execute(update, change).rowcount > 0

    def _standing(self, arrival: Arrival, outcome: Outcome, earlier: Standing | None) -> Standing:
        age = (now().date() - arrival.taken_on).days if arrival.taken_on else 0
        prior = earlier.prior if earlier else age > self._settings.prior_after_days
        urgency, label = (
            (outcome.prediction.urgency, outcome.prediction.label) if outcome.prediction else (None, None)
        )
        return Standing(outcome.rank, urgency, label, outcome.cause, outcome.reason, prior)


def _unlocked(*conditions: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """Leaves the studies that are being changed for the next round, so that replicas cannot deadlock."""
    return sa.select(studies.c.id).where(*conditions).with_for_update(skip_locked=True).correlate(None)


def _new_study(arrival: Arrival) -> dict[str, Any]:
    """At revision 0, which its first film replaces before the commit."""
    identity = {name: getattr(arrival, name) for name in ("patient_name", "patient_id", "accession_number")}
    return identity | {
        "id": arrival.study_id,
        "study_uid": arrival.study_uid,
        "search_text": searchable(" ".join(identity.values())),
        "taken_on": arrival.taken_on,
        "waiting_since": now(),
        "changed_at": now(),
        "revision": 0,
        "rank": Rank.NOT_ASSESSED,
        "tier": Rank.NOT_ASSESSED,
        "prior": False,
        "reason": "",
    }


def _new_film(arrival: Arrival, outcome: Outcome, standing: Standing) -> dict[str, Any]:
    return standing._asdict() | {
        "study_id": arrival.study_id,
        "sop_instance_uid": arrival.sop_instance_uid,
        "prediction": outcome.prediction and outcome.prediction.model_dump(mode="json"),
        "heatmaps": outcome.heatmaps,
        "picture": outcome.picture,
    }
