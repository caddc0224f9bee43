"""The worklist's one way in: every change to a study is an event that is applied here."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from datetime import datetime, timedelta

import sqlalchemy as sa

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist import ranking, registry, rows, tables
from cxr_triage.worklist.events import Expired, ExternalEvent, RelativesChanged
from cxr_triage.worklist.history import HistoryEntry
from cxr_triage.worklist.message import Subscription
from cxr_triage.worklist.outcome import Rows
from cxr_triage.worklist.rules import Transition
from cxr_triage.worklist.settings import WorklistSettings
from cxr_triage.worklist.study import PriorCause, Study
from cxr_triage.worklist.tables import deliveries, history, studies
from cxr_triage.worklist.transaction import Observer, Transaction

log = logging.getLogger(__name__)

_BATCH = 100
_LONGEST_WAIT_SECONDS = 30
_UNDO_TIME = timedelta(days=1)
"""A study that was kept past retention because it was unread stays this long after its reading."""

# A replica that freezes while it holds the lock loses its connection, and so the lock.
_TAKE_WRITE_LOCK = sa.select(
    sa.func.set_config("idle_in_transaction_session_timeout", "10s", sa.true()),
    sa.func.pg_advisory_xact_lock(int.from_bytes(b"cxr-edit")),
)


class Repository:
    """Keeps the studies. Any thread, and any replica on the same PostgreSQL, may call it."""

    def __init__(
        self,
        engine: sa.Engine,
        settings: WorklistSettings,
        *,
        subscriptions: Sequence[Subscription] = (),
        observers: Sequence[Observer] = (),
        clock: Callable[[], datetime] = tables.now,
    ) -> None:
        self.on_commit: list[Callable[[list[Transition]], None]] = []
        """Each is called after every commit of `apply` that has changed a study."""
        self._engine = engine
        self._settings = settings
        self._subscriptions = subscriptions
        self._observers = observers
        self._clock = clock
        self._sqlite_turn = threading.Lock()

    def apply(self, *events: ExternalEvent) -> list[Transition]:
        """Commit events and their messages in one transaction, and return what they changed."""
        with self._writing() as connection:
            transaction = self._transaction(connection)
            for event in events:
                transaction.apply(event)
        self._announce(transaction.transitions)
        return transaction.transitions

    def study(self, study_id: str) -> Study | None:
        """Return a study, even one that has been withdrawn."""
        with self._engine.connect() as connection:
            return rows.load_study(connection, study_id)

    def pictures(
        self, study_id: str, uids: Collection[str]
    ) -> dict[str, tuple[bytes | None, dict[str, Rows]]]:
        """Return the picture and the class heatmaps of some of a study's instances, by SOP Instance UID."""
        with self._engine.connect() as connection:
            return rows.load_pictures(connection, study_id, uids)

    def history(self, study_id: str) -> list[HistoryEntry]:
        """Return a study's history, the oldest entry first."""
        query = sa.select(*(history.c[field.name] for field in fields(HistoryEntry)))
        with self._engine.connect() as connection:
            found = connection.execute(query.where(history.c.study_id == study_id).order_by(history.c.id))
            return [HistoryEntry(*row) for row in found]

    def promote_overdue(self) -> None:
        """Move the studies that have waited too long among the urgent ones, as `ranking.tier_of` would."""
        overdue = studies.update().where(
            studies.c.read_at.is_(None),
            studies.c.tier.in_([Priority.NOT_ASSESSED.rank, Priority.ROUTINE.rank]),
            studies.c.waiting_since < ranking.overdue_before(self._clock(), self._settings),
        )
        with self._writing() as connection:
            connection.execute(overdue, {"tier": Priority.URGENT.rank})

    def review_priors(self) -> int:
        """Look again at a batch of unread priors that rest on their date alone, and say how many.

        There are such priors after an upgrade, or once the operator no longer asks for them.
        """
        if self._settings.prior_after_days:
            return 0
        doubtful = sa.select(studies.c.id).where(
            studies.c.read_at.is_(None),
            studies.c.tier >= ranking.PRIOR_TIER,
            studies.c.prior_cause == PriorCause.DATE,
        )
        with self._writing() as connection:
            ids = connection.scalars(doubtful.order_by(studies.c.tier).limit(_BATCH)).all()
            transaction = self._transaction(connection)
            for study_id in ids:
                transaction.step(study_id, RelativesChanged())
        self._announce(transaction.transitions)
        return len(ids)

    def expire(self) -> int:
        """Delete a batch of studies that are past retention, and say how many.

        A study stays while a message of it is undelivered, and while it is unread and not routine.
        """
        now = self._clock()
        retention = timedelta(days=self._settings.retention_days)
        is_done_with = sa.or_(
            studies.c.read_at < now - min(retention, _UNDO_TIME),
            studies.c.read_at.is_(None) & (studies.c.rank == Priority.ROUTINE.rank),
            studies.c.withdrawn,
        )
        expired = sa.select(studies.c.id).where(
            studies.c.changed_at < now - retention,
            is_done_with,
            ~sa.exists().where(deliveries.c.study_id == studies.c.id),
        )
        with self._writing() as connection:
            registry.expire(connection, now - retention)
            ids = connection.scalars(expired.limit(_BATCH)).all()
            for study_id in ids:
                transition = Transition(Expired(), rows.load_study(connection, study_id), None, now)
                for observe in self._observers:
                    observe(connection, transition)
            connection.execute(studies.delete().where(studies.c.id.in_(ids)))
        return len(ids)

    def _transaction(self, connection: sa.Connection) -> Transaction:
        return Transaction(connection, self._clock(), self._settings, self._subscriptions, self._observers)

    @contextmanager
    def _writing(self) -> Iterator[sa.Connection]:
        """Take turns with every other writer.

        One event can reach several studies, and orders that have none yet. A change takes milliseconds, so
        one lock for all of them costs little, and leaves no order of locks to get wrong.
        """
        if self._engine.name == "postgresql":
            with self._engine.begin() as connection:
                connection.execute(_TAKE_WRITE_LOCK)
                yield connection
            return
        # SQLite's own wait for its lock sleeps in long steps, so this process's threads queue here.
        if not self._sqlite_turn.acquire(timeout=_LONGEST_WAIT_SECONDS):
            raise sa.exc.TimeoutError("The worklist's other writers have not finished.")
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        finally:
            self._sqlite_turn.release()

    def _announce(self, transitions: list[Transition]) -> None:
        for callback in self.on_commit if transitions else ():
            try:
                callback(transitions)
            except Exception:  # The change is committed, and its sender must hear so.
                log.exception("A task that follows a commit failed")
