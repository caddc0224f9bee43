"""Listing, counting and searching studies. Nothing here changes them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from cxr_triage.triage.priority import Priority
from cxr_triage.worklist import search
from cxr_triage.worklist.ranking import WITHDRAWN_TIER
from cxr_triage.worklist.tables import CURRENT, LISTED, QUEUE_ORDER, deliveries, studies

Status = Literal["unread", "read", "all"]
type StudyRow = sa.Row[Any]
"""A row of `studies` without its state, and with the count of its `undelivered` results."""

UNREAD = sa.and_(studies.c.read_at.is_(None), studies.c.tier < WITHDRAWN_TIER)
"""The condition that a study waits for a reader. It uses only what the queue's index holds."""

_STATUSES: dict[Status, sa.ColumnElement[bool]] = {
    "unread": UNREAD,
    "read": sa.and_(studies.c.read_at.is_not(None), LISTED),
    "all": LISTED,
}
_ORDERS: dict[Status, Sequence[sa.ColumnElement[Any]]] = {
    "unread": QUEUE_ORDER,
    "read": (studies.c.read_at.desc(), studies.c.id),
    "all": (studies.c.changed_at.desc(), studies.c.id),
}
_ROWS = sa.select(
    *(column for column in studies.c if column is not studies.c.state),
    sa.select(sa.func.count()).where(deliveries.c.study_id == studies.c.id).label("undelivered"),
).where(studies.c.id.in_(sa.bindparam("ids", expanding=True)))


@dataclass(frozen=True)
class Filters:
    """Which studies to list. `GET /v1/worklist` describes each field."""

    status: Status = "unread"
    priority: Sequence[Priority] = ()
    prior: bool | None = None
    study_uid: str | None = None
    search: str = ""
    limit: int = 50
    offset: int = 0


@dataclass(frozen=True)
class Page:
    """One page of the studies that match some filters."""

    rows: list[StudyRow]
    total: int
    """How many studies match, on all pages."""
    exact: bool
    """The first row has each word of the search as a whole word."""


class Listing:
    """Answers questions about the worklist."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def page(self, filters: Filters) -> Page:
        """Return one page of the studies that match."""
        # Only ids are sorted and skipped, so that an index can serve a deep page by itself.
        matching = sa.select(studies.c.id).where(*_conditions(filters))
        ordered = matching.order_by(*_order(filters)).limit(filters.limit).offset(filters.offset)
        with self._engine.connect() as connection:
            ids = connection.scalars(ordered).all()
            if len(ids) < filters.limit and (ids or not filters.offset):
                total = filters.offset + len(ids)
            else:
                count = sa.select(sa.func.count()).select_from(matching.subquery())
                total = connection.execute(count).scalar_one()
            exact = bool(ids and filters.search.strip()) and _is_exact(connection, ids[0], filters.search)
            return Page(_rows(connection, ids), total, exact)

    def unread(self) -> dict[Priority, int]:
        """Count the unread studies of each priority. Priors are left out, as they raise no alarm."""
        count = sa.select(sa.func.count()).where(studies.c.read_at.is_(None), CURRENT)
        counts = (count.where(studies.c.rank == priority.rank).scalar_subquery() for priority in Priority)
        with self._engine.connect() as connection:
            return dict(zip(Priority, connection.execute(sa.select(*counts)).one(), strict=True))

    def row(self, study_id: str) -> StudyRow | None:
        """Return one study's row, even if the study is withdrawn."""
        with self._engine.connect() as connection:
            return next(iter(_rows(connection, [study_id])), None)


def _conditions(filters: Filters) -> Iterator[sa.ColumnElement[bool]]:
    yield _STATUSES[filters.status]
    if filters.priority:
        yield studies.c.rank.in_([priority.rank for priority in filters.priority])
    if filters.prior is not None:
        yield CURRENT if not filters.prior else sa.not_(CURRENT)
    if filters.study_uid is not None:
        yield studies.c.study_uid == filters.study_uid
    if filters.search.strip():
        yield search.matches(studies.c.search_text, filters.search)


def _order(filters: Filters) -> Sequence[sa.ColumnElement[Any]]:
    usual = _ORDERS[filters.status]
    if not filters.search.strip():
        return usual
    closeness = search.closeness(studies.c.search_text, filters.search)
    # Of one patient's studies, the reader is looking for the most urgent that still waits.
    waiting_first = sa.case((studies.c.read_at.is_(None), studies.c.tier)).nulls_last()
    return (closeness, waiting_first, *usual)


def _is_exact(connection: sa.Connection, study_id: str, query: str) -> bool:
    whole = search.matches_whole_words(studies.c.search_text, query)
    return connection.scalar(sa.select(studies.c.id).where(studies.c.id == study_id, whole)) is not None


def _rows(connection: sa.Connection, ids: Sequence[str]) -> list[StudyRow]:
    found = {row.id: row for row in connection.execute(_ROWS, {"ids": ids})}
    return [found[study_id] for study_id in ids if study_id in found]
