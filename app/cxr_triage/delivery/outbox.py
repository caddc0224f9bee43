"""Results that wait for delivery. Each is committed with its film and deleted once it has arrived."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

import sqlalchemy as sa
from pydantic import BaseModel

from cxr_triage.worklist.tables import deliveries, now


class Kind(StrEnum):
    REPORT = "report"
    OVERLAY = "overlay"
    WEBHOOK = "webhook"


@dataclass(frozen=True)
class Parcel:
    kind: Kind
    payload: str = ""
    picture: bytes | None = None


class Undelivered(BaseModel):
    id: int
    study_id: str
    kind: Kind
    created_at: datetime
    due_at: datetime
    attempts: int
    last_error: str | None


class Backlog(BaseModel):
    total: int = 0
    failing: int = 0
    """Those that have been tried in vain."""


@dataclass(frozen=True)
class Claim:
    """A parcel that no other replica will take until this one lets go or dies."""

    id: int
    study_id: str
    attempts: int
    parcel: Parcel
    _connection: sa.Connection

    def delivered(self) -> None:
        self._connection.execute(deliveries.delete().where(deliveries.c.id == self.id))

    def failed(self, error: str, *, retry_in: float) -> None:
        change = {
            "attempts": self.attempts + 1,
            "last_error": error,
            "due_at": now() + timedelta(seconds=retry_in),
        }
        self._connection.execute(deliveries.update().where(deliveries.c.id == self.id), change)


def enqueue(connection: sa.Connection, study_id: str, parcels: Sequence[Parcel], *, tier: int) -> None:
    """A study's new webhook replaces any that has not left yet."""
    if any(parcel.kind is Kind.WEBHOOK for parcel in parcels):
        stale = _idle(deliveries.c.study_id == study_id, deliveries.c.kind == Kind.WEBHOOK)
        connection.execute(deliveries.delete().where(stale))
    common = {"study_id": study_id, "tier": tier, "attempts": 0, "created_at": now(), "due_at": now()}
    if parcels:
        connection.execute(deliveries.insert(), [common | vars(parcel) for parcel in parcels])


class Outbox:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    @contextmanager
    def claim(self, kinds: Collection[Kind]) -> Iterator[Claim | None]:
        """The most urgent of those tried least, so that one that always fails holds up no other."""
        turn = (
            deliveries.select()
            .where(deliveries.c.kind.in_(kinds), deliveries.c.due_at <= now())
            .order_by(deliveries.c.attempts, deliveries.c.tier, deliveries.c.id)
            .limit(1)
            .with_for_update(skip_locked=True)
        )
        with self._engine.begin() as connection:
            if (row := connection.execute(turn).first()) is None:
                yield None
                return
            if self._engine.name == "postgresql":  # A host that loses power closes no connection.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
            parcel = Parcel(Kind(row.kind), row.payload, row.picture)
            yield Claim(row.id, row.study_id, row.attempts, parcel, connection)

    def hurry(self) -> None:
        """Make everything due now."""
        with self._engine.begin() as connection:
            connection.execute(
                deliveries.update().where(_idle(deliveries.c.due_at > now())), {"due_at": now()}
            )

    def abandon(self, delivery_id: int) -> bool:
        with self._engine.begin() as connection:
            return connection.execute(deliveries.delete().where(deliveries.c.id == delivery_id)).rowcount > 0

    def backlog(self) -> Backlog:
        counts = sa.select(sa.func.count(), sa.func.count().filter(deliveries.c.attempts > 0))
        with self._engine.connect() as connection:
            total, failing = connection.execute(counts.select_from(deliveries)).one()
        return Backlog(total=total, failing=failing)

    def waiting(self, *, limit: int, offset: int = 0) -> list[Undelivered]:
        """Those that have failed most come first."""
        query = sa.select(*(deliveries.c[name] for name in Undelivered.model_fields))
        query = query.order_by(deliveries.c.attempts.desc(), deliveries.c.id).limit(limit).offset(offset)
        with self._engine.connect() as connection:
            return [Undelivered(**row) for row in connection.execute(query).mappings()]


def _idle(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Leaves out, and does not wait for, what a replica is sending."""
    unclaimed = sa.select(deliveries.c.id).where(*conditions).with_for_update(skip_locked=True)
    return deliveries.c.id.in_(unclaimed.correlate(None))
