"""Every question to the worklist."""

import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from cxr_triage.triage.prediction import Prediction
from cxr_triage.worklist.records import Outcome, Rank, Study, StudyPriority
from cxr_triage.worklist.tables import deliveries, films, studies

_PRINTABLE = r"^[^\x00-\x1f]*$"
_MOST_FILMS = 50

_STATUSES = {
    "unread": (studies.c.read_at.is_(None), (studies.c.tier, studies.c.turn_at, studies.c.id)),
    "read": (studies.c.read_at.is_not(None), (studies.c.read_at.desc(), studies.c.id)),
    "all": (sa.true(), (studies.c.changed_at.desc(), studies.c.id)),
}
_STUDIES = sa.select(
    studies,
    sa.select(sa.func.count()).where(deliveries.c.study_id == studies.c.id).label("undelivered"),
).where(studies.c.id.in_(sa.bindparam("ids", expanding=True)))


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=1000)
    offset: int = Field(0, ge=0, le=10**9)


class Filters(Paging):
    status: Literal["unread", "read", "all"] = Field(
        "unread", description="Unread studies come in reading order, the others newest first."
    )
    priority: list[StudyPriority] = Field([], description="Repeat it for several.")
    prior: bool | None = None
    study_uid: str | None = Field(None, pattern=_PRINTABLE)
    search: str = Field(
        "",
        max_length=200,
        pattern=_PRINTABLE,
        description="Words in the name, patient ID or accession number.",
    )


def searchable(text: str) -> str:
    """Without letter case, accents or the marks between the parts of a DICOM name."""
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(
        " " if letter in "^=," else letter for letter in letters if not unicodedata.combining(letter)
    )


class Listing:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def page(self, filters: Filters) -> tuple[list[Study], int]:
        """One page of the matching studies, and how many match in all."""
        status, order = _STATUSES[filters.status]
        matching = sa.select(studies.c.id).where(status, *_conditions(filters))
        with self._engine.connect() as connection:
            ids = connection.scalars(
                matching.order_by(*order).limit(filters.limit).offset(filters.offset)
            ).all()
            if len(ids) < filters.limit and (ids or not filters.offset):
                total = filters.offset + len(ids)
            else:
                total = connection.execute(
                    sa.select(sa.func.count()).select_from(matching.subquery())
                ).scalar_one()
            return _studies(connection, ids), total

    def unread(self) -> dict[StudyPriority, int]:
        """Leaves out priors, which should raise no alarm."""
        count = sa.select(sa.func.count()).where(studies.c.read_at.is_(None), studies.c.tier < len(Rank))
        counts = (count.where(studies.c.rank == Rank[name.name]).scalar_subquery() for name in StudyPriority)
        with self._engine.connect() as connection:
            return dict(zip(StudyPriority, connection.execute(sa.select(*counts)).one(), strict=True))

    def study(self, study_id: str) -> Study | None:
        with self._engine.connect() as connection:
            return next(iter(_studies(connection, [study_id])), None)

    def films(self, study_id: str) -> list[Outcome]:
        """The most urgent first, and not every slice of a CT that was sent by mistake."""
        query = films.select().where(films.c.study_id == study_id)
        query = query.order_by(films.c.rank, films.c.urgency.desc(), films.c.sop_instance_uid).limit(
            _MOST_FILMS
        )
        with self._engine.connect() as connection:
            rows = connection.execute(query).all()
        return [
            Outcome(
                Rank(row.rank),
                row.reason,
                prediction=row.prediction and Prediction.model_validate(row.prediction),
                cause=row.cause,
                picture=row.picture,
                heatmaps=row.heatmaps,
            )
            for row in rows
        ]


def _conditions(filters: Filters) -> Iterator[sa.ColumnElement[bool]]:
    if filters.priority:
        yield studies.c.rank.in_([Rank[priority.name] for priority in filters.priority])
    if filters.prior is not None:
        yield studies.c.tier >= len(Rank) if filters.prior else studies.c.tier < len(Rank)
    if filters.study_uid is not None:
        yield studies.c.study_uid == filters.study_uid
    for word in searchable(filters.search).split():
        yield studies.c.search_text.contains(word, autoescape=True)


def _studies(connection: sa.Connection, ids: Sequence[str]) -> list[Study]:
    found = {
        row["id"]: Study(
            **row, priority=StudyPriority[Rank(row["rank"]).name], overdue=row["tier"] < row["rank"]
        )
        for row in connection.execute(_STUDIES, {"ids": ids}).mappings()
    }
    return [found[study_id] for study_id in ids if study_id in found]
