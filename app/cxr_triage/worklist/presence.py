"""Who has which study open, so that two readers are not sent to the same one.

This lives in the database, since readers may reach different replicas. It only guides them: a study's
revision is what keeps two marks apart.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa

from cxr_triage.worklist.listing import UNREAD
from cxr_triage.worklist.tables import LISTED, QUEUE_ORDER, Moment, metadata, now, studies

LEASE = timedelta(seconds=30)
"""A study is free again this long after its reader's page was last heard from."""

_RENEW_AFTER = LEASE / 3
_ADVISORY_LOCK = int.from_bytes(b"cxr-open")

presence = sa.Table(
    "presence",
    metadata,
    sa.Column("tab", sa.Text, primary_key=True),
    sa.Column("key_name", sa.Text, nullable=False),
    # A foreign key would make readers wait for a study's lock. A row that outlives its study just lapses.
    sa.Column("study_id", sa.Text, nullable=False),
    sa.Column("seen_at", Moment, nullable=False),
)


@dataclass(frozen=True)
class Reader:
    """One open page. Readers may share a key or have none, so each page makes up a `tab` for itself."""

    tab: str
    key_name: str


@dataclass(frozen=True)
class Claim:
    """What a reader was given."""

    study_id: str | None
    all_taken: bool = False
    """There were studies to give, but other readers have them all."""


class Presence:
    """Keeps track of the one study that each reader has open."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def others(self, reader: Reader) -> dict[str, list[str]]:
        """Return the key names of the other readers, by the id of the study that they have open."""
        query = sa.select(presence.c.study_id, presence.c.key_name).where(_is_another(reader))
        found: dict[str, list[str]] = {}
        with self._engine.connect() as connection:
            for study_id, key_name in connection.execute(query.order_by(presence.c.key_name)):
                found.setdefault(study_id, []).append(key_name)
        return found

    def report(self, reader: Reader, study_id: str | None) -> None:
        """Note that the reader has this study open, whoever else has, or that they have none."""
        with self._engine.connect() as connection:
            known = connection.execute(presence.select().where(presence.c.tab == reader.tab)).first()
        # Pages report every few seconds, and most reports need no write.
        if known is None and study_id is None:
            return
        if known and known.study_id == study_id and known.seen_at > now() - _RENEW_AFTER:
            return
        with self._taking_turn(reader) as connection:
            _hold(connection, reader, study_id)

    def claim(
        self, reader: Reader, candidates: Sequence[str] | None = None, *, unread_only: bool = True
    ) -> Claim:
        """Give the reader the first study that nobody else has: of `candidates`, or else of the queue."""
        wanted = sa.select(studies.c.id).where(UNREAD if unread_only or candidates is None else LISTED)
        if candidates is not None:
            wanted = wanted.where(studies.c.id.in_(candidates))
        with self._taking_turn(reader) as connection:
            taken = set(connection.scalars(sa.select(presence.c.study_id)))
            if candidates is None:
                ids = connection.scalars(wanted.order_by(*QUEUE_ORDER).limit(len(taken) + 1)).all()
            else:
                ids = sorted(connection.scalars(wanted), key=candidates.index)
            study_id = next((each for each in ids if each not in taken), None)
            _hold(connection, reader, study_id)
        return Claim(study_id, all_taken=bool(ids) and study_id is None)

    @contextmanager
    def _taking_turn(self, reader: Reader) -> Iterator[sa.Connection]:
        """Begin a transaction that no other reader's overlaps, with only the others' live rows left."""
        with self._engine.begin() as connection:
            if self._engine.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
            # On SQLite, this first write takes the database's one write lock.
            connection.execute(presence.delete().where(sa.not_(_is_another(reader))))
            yield connection


def _is_another(reader: Reader) -> sa.ColumnElement[bool]:
    return sa.and_(presence.c.tab != reader.tab, presence.c.seen_at > now() - LEASE)


def _hold(connection: sa.Connection, reader: Reader, study_id: str | None) -> None:
    if study_id:
        connection.execute(presence.insert(), {**vars(reader), "study_id": study_id, "seen_at": now()})
