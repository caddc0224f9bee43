"""The messages that wait for delivery. Each is committed with its change, and deleted once it has arrived."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from cxr_triage.worklist.dispatch import Outgoing
from cxr_triage.worklist.message import Action, OutboxMessage
from cxr_triage.worklist.ranking import PRIOR_TIER
from cxr_triage.worklist.tables import deliveries, films, now

_LEASE = timedelta(seconds=2)
"""No other replica takes a message for this long, while its holder commits and locks it again."""

_earlier = deliveries.alias("earlier")


@dataclass(frozen=True)
class Undelivered:
    """A message that is still waiting."""

    id: int
    study_id: str
    kind: str
    created_at: datetime
    due_at: datetime
    attempts: int
    last_error: str | None


@dataclass(frozen=True)
class Backlog:
    """How many messages wait, and how many of those have been tried in vain."""

    total: int = 0
    failing: int = 0


class Claim:
    """A message that no other replica will take until this one lets go of it or dies."""

    def __init__(self, connection: sa.Connection, row: sa.Row[Any], kinds: Collection[str]) -> None:
        self.id: int = row.id
        self.study_id: str = row.study_id
        self.kind: str = row.kind
        self.attempts: int = row.attempts
        self.picture: bytes | None = row.picture
        """A grey JPEG of the upright film, if the subscription asks for one."""
        self.rendered: bytes | None = row.rendered
        """What `keep` was given at an earlier attempt."""
        self._connection = connection
        self._row = row
        self._kinds = kinds
        self._this = deliveries.c.id == row.id
        _bound_lock(connection)

    @cached_property
    def message(self) -> OutboxMessage:
        """Return the message. A damaged one raises here, where it counts as a failed attempt."""
        return OutboxMessage.model_validate_json(self._row.payload)

    def keep(self, rendered: bytes) -> None:
        """Commit the bytes that are about to be sent, so that every retry sends the very same."""
        change = {"rendered": rendered, "due_at": now() + _LEASE}
        self._connection.execute(deliveries.update().where(self._this), change)
        self._connection.commit()
        self._connection.execute(sa.select(deliveries.c.id).where(self._this).with_for_update())
        _bound_lock(self._connection)
        self.rendered = rendered

    def delivered(self) -> None:
        """Take the message out of the outbox."""
        self._connection.execute(deliveries.delete().where(self._this))

    def failed(self, error: str, *, retry_in: float, refused: bool = False) -> None:
        """Have the message tried again in some seconds.

        `refused` says that the destination answered no. If a correction waits behind such a message, the
        correction takes its place, since it may mend the very fault.
        """
        if refused and self._give_way():
            return
        change = {
            "attempts": self.attempts + 1,
            "refused": refused,
            "last_error": error,
            "due_at": now() + timedelta(seconds=retry_in),
        }
        self._connection.execute(deliveries.update().where(self._this), change)

    def _give_way(self) -> bool:
        query = sa.select(deliveries.c.id, deliveries.c.kind, deliveries.c.payload).where(
            deliveries.c.study_id == self.study_id,
            deliveries.c.subject == self._row.subject,
            deliveries.c.kind.in_(self._kinds),
            deliveries.c.id > self.id,
            (deliveries.c.revision > self._row.revision) | (deliveries.c.kind == self.kind),
        )
        successors = self._connection.execute(query.order_by(deliveries.c.id)).all()
        if not successors:
            return False
        if successor := next((row for row in successors if row.kind == self.kind), None):
            self._relink(successor)
        self.delivered()
        return True

    def _relink(self, successor: sa.Row[Any, Any, Any]) -> None:
        """Make the next message refer to what the destination really has."""
        try:
            refused = self.message
            message = OutboxMessage.model_validate_json(successor.payload)
        except ValidationError:
            return
        that = deliveries.c.id == successor.id
        if refused.action is Action.WITHDRAWAL or message.action is Action.NEW:
            return
        if refused.action is Action.NEW and message.action is Action.WITHDRAWAL:
            self._connection.execute(deliveries.delete().where(that))
            return
        message = message.replace(replaces=refused.replaces)
        if refused.action is Action.NEW:
            message = message.replace(action=Action.NEW)
        elif message.action is Action.WITHDRAWAL and refused.replaces:
            message = message.replace(header=refused.replaces.header)
        self._connection.execute(deliveries.update().where(that), {"payload": message.model_dump_json()})


class Outbox:
    """Hands out the waiting messages, and says how many there are."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    @contextmanager
    def claim(self, kinds: Collection[str]) -> Iterator[Claim | None]:
        """Hold the next message of one destination's kinds, or give None if none is due.

        The most urgent goes first, however often it has been tried. One that has failed is not due
        for a while, which lets the others past.
        """
        turn = (
            sa.select(deliveries.c.id)
            .where(deliveries.c.kind.in_(kinds), deliveries.c.due_at <= now(), ~_has_to_wait(kinds))
            .order_by(deliveries.c.tier, deliveries.c.id)
            .limit(1)
            .with_for_update(skip_locked=True, of=deliveries)
        )
        with self._engine.connect() as connection:
            # The pictures are fetched apart, or a sort would read those of the whole backlog.
            chosen = connection.scalar(turn)
            row = (
                connection.execute(deliveries.select().where(deliveries.c.id == chosen)).first()
                if chosen
                else None
            )
            yield Claim(connection, row, kinds) if row else None
            connection.commit()

    def hurry(self, kinds: Collection[str] | None = None) -> None:
        """Make every message that has failed due now, or only those of these kinds."""
        wanted = sa.true() if kinds is None else deliveries.c.kind.in_(kinds)
        waiting = _unclaimed(wanted, deliveries.c.attempts > 0, deliveries.c.due_at > now())
        with self._engine.begin() as connection:
            connection.execute(deliveries.update().where(waiting), {"due_at": now()})

    def abandon(self, delivery_id: int) -> bool:
        """Give a message up, and say whether it was there."""
        with self._engine.begin() as connection:
            return connection.execute(deliveries.delete().where(deliveries.c.id == delivery_id)).rowcount > 0

    def backlog(self) -> Backlog:
        """Count the waiting messages."""
        counts = sa.select(sa.func.count(), sa.func.count().filter(deliveries.c.attempts > 0))
        with self._engine.connect() as connection:
            return Backlog(*connection.execute(counts.select_from(deliveries)).one())

    def waiting(self, *, limit: int, offset: int = 0) -> list[Undelivered]:
        """List the waiting messages. Those that have failed most come first."""
        query = sa.select(*(deliveries.c[field.name] for field in fields(Undelivered)))
        query = query.order_by(deliveries.c.attempts.desc(), deliveries.c.id).limit(limit).offset(offset)
        with self._engine.connect() as connection:
            return [Undelivered(*row) for row in connection.execute(query)]


def enqueue(
    connection: sa.Connection,
    study_id: str,
    outgoing: Sequence[Outgoing],
    dropped: Mapping[str, datetime],
    *,
    is_first: bool,
) -> None:
    """Queue a study's messages, as part of the transaction that changes it.

    `dropped` names the held messages that are no longer wanted. `is_first` says that the study is
    new, so none of its messages can be waiting.
    """
    of_study = deliveries.c.study_id == study_id
    for subject, due_at in dropped.items():
        held = _unclaimed(of_study, deliveries.c.subject == subject, deliveries.c.due_at == due_at)
        connection.execute(deliveries.delete().where(held))
    latest = {item.message.kind: item for item in outgoing if item.subscription.latest_only}
    outgoing = [item for item in outgoing if latest.get(item.message.kind, item) is item]
    if not outgoing:
        return
    rows = [_row_of(connection, item) for item in outgoing]
    if not is_first:
        connection.execute(deliveries.delete().where(_unclaimed(of_study, deliveries.c.kind.in_(latest))))
        # The new messages wait for the earlier ones, so those must be as urgent, and not be resting.
        tier = min(row["tier"] for row in rows)
        connection.execute(
            deliveries.update().where(_unclaimed(of_study, deliveries.c.tier > tier)), {"tier": tier}
        )
        resting = _unclaimed(of_study, deliveries.c.attempts > 0)
        connection.execute(deliveries.update().where(resting), {"due_at": now()})
    connection.execute(deliveries.insert(), rows)


def _row_of(connection: sa.Connection, item: Outgoing) -> dict[str, Any]:
    message = item.message
    picture = None
    if item.subscription.needs_picture and message.action is not Action.WITHDRAWAL:
        this_film = (films.c.study_id == message.study.id) & (films.c.sop_instance_uid == item.subject)
        picture = connection.scalar(sa.select(films.c.picture).where(this_film))
    rank = min(message.priority.rank, message.study.priority.rank)
    return {
        "study_id": message.study.id,
        "subject": item.subject,
        "revision": message.study.revision,
        "kind": message.kind,
        "tier": rank + PRIOR_TIER if message.study.prior else rank,
        "created_at": message.created_at,
        "due_at": item.due_at,
        "attempts": 0,
        "payload": message.model_dump_json(),
        "picture": picture,
    }


def _has_to_wait(kinds: Collection[str]) -> sa.ColumnElement[bool]:
    """A study's messages reach a destination in order. One that was refused holds up only its successors."""
    is_successor = (_earlier.c.subject == deliveries.c.subject) & (
        (_earlier.c.revision < deliveries.c.revision) | (_earlier.c.kind == deliveries.c.kind)
    )
    return sa.exists().where(
        _earlier.c.study_id == deliveries.c.study_id,
        _earlier.c.id < deliveries.c.id,
        _earlier.c.kind.in_(kinds),
        ~_earlier.c.refused | is_successor,
    )


def _unclaimed(*conditions: sa.ColumnElement[bool]) -> sa.ColumnElement[bool]:
    """Leave out what a replica is sending, and do not wait for it."""
    unclaimed = sa.select(deliveries.c.id).where(*conditions).with_for_update(skip_locked=True)
    return deliveries.c.id.in_(unclaimed.correlate(None))


def _bound_lock(connection: sa.Connection) -> None:
    if connection.dialect.name == "postgresql":  # A host that loses power closes no connection.
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '5min'")
