"""The monitoring record: its entries, and the tables that hold them and what is worked out from them.

The record is only ever added to. A later entry about a film or a reading takes the place of the earlier one,
so nothing is counted twice. Studies and films are known in it by random tokens. Only the `links` table ties
a token to the worklist, and its rows are deleted with their study.
"""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Literal, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field, TypeAdapter

from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.priority import Priority
from cxr_triage.worklist.tables import Moment, metadata

UNKNOWN = "unknown"
"""Stands for a station, maker, view or age that the film's header does not give."""

CHILD = "0-17"
"""The age band of children."""

FEATURE_TYPE = "<f2"
"""Features are stored at half precision, which is finer than the int8 encoder that makes them."""


class _Entry(BaseModel, frozen=True):
    study: str
    at: datetime
    """When it happened, rounded down to the hour so that it cannot be matched with the PACS's own times."""


class Result(BaseModel, frozen=True):
    """What one model made of one film."""

    model: str
    """The model's name and version."""
    priority: Priority
    """The model's own, which an order has not raised."""
    refusal: str | None = None
    urgency: float | None = None
    involved: float | None = None
    probabilities: dict[str, float] = {}
    """By finding."""
    present: tuple[str, ...] = ()
    """The findings that the model showed."""
    warnings: tuple[str, ...] = ()
    """By their codes."""

    @classmethod
    def of(cls, assessment: Assessment) -> Self:
        """Take from an assessment what the record keeps of it."""
        return cls(
            model=cls.name_of(assessment.triaged_by),
            priority=assessment.priority,
            urgency=round(assessment.urgency, 6),
            involved=round(assessment.involvement.total, 6),
            probabilities={finding.name: round(finding.probability, 6) for finding in assessment.findings},
            present=tuple(finding.name for finding in assessment.findings if finding.present),
            warnings=tuple(warning.code for warning in assessment.warnings),
        )

    @staticmethod
    def name_of(manifest: Manifest) -> str:
        """Return a model's name and version, as the record has them."""
        return " ".join(f"{manifest.name} {manifest.version}".split())


class FilmEntry(_Entry, frozen=True):
    """A film came, or came again with a different result."""

    kind: Literal["film"] = "film"
    film: str
    station: str
    maker: str
    view: str
    age_band: str
    shadow: bool
    prior: bool
    """The film was already old when it came."""
    excluded: bool
    """It is known to be no frontal chest film."""
    result: Result
    picture: tuple[float, ...] | None = None
    """The statistics of its pixels that the drift charts follow."""


class WithdrawalEntry(_Entry, frozen=True):
    """A film was rejected, or turned out to belong to another study."""

    kind: Literal["withdrawal"] = "withdrawal"
    film: str


class CandidateEntry(_Entry, frozen=True):
    """The candidate model assessed a film."""

    kind: Literal["candidate"] = "candidate"
    film: str
    result: Result


class ReadingEntry(_Entry, frozen=True):
    """A radiologist read a study."""

    kind: Literal["reading"] = "reading"
    priority: Priority
    """The study's, on the worklist."""
    seconds: float | None
    """How long the study waited. A prior has none, since nobody waits for it."""
    agrees: bool | None
    findings: dict[str, bool] | None
    """What the reader says was there, if they said."""
    patient: str | None = None
    """A token that studies of one patient share. Only a reading with a verdict has it."""


class UnreadEntry(_Entry, frozen=True):
    """A reading was undone."""

    kind: Literal["unread"] = "unread"


type Entry = FilmEntry | WithdrawalEntry | CandidateEntry | ReadingEntry | UnreadEntry

_ENTRY: TypeAdapter[Entry] = TypeAdapter(Annotated[Entry, Field(discriminator="kind")])
_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")

record = sa.Table(
    "monitoring_record",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("study", sa.Text, nullable=False, index=True),
    sa.Column("entry", sa.Text, nullable=False),
)
"""Each entry as JSON."""

pending = sa.Table(
    "monitoring_pending",
    metadata,
    sa.Column("entry_id", _ID, primary_key=True, autoincrement=False),
)
"""The entries that the roll-up has yet to count. A mark at the last counted ID would not do, since
PostgreSQL's transactions may commit in another order than that of their IDs."""

links = sa.Table(
    "monitoring_links",
    metadata,
    sa.Column("study_id", sa.ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True),
    sa.Column("study", sa.Text, nullable=False),
    sa.Column("film", sa.Text, nullable=False),
    sa.Column("patient", sa.Text),
    sa.Column("encoder", sa.Text),
    sa.Column("features", sa.LargeBinary),
)
"""The tokens of the films that are in the worklist, and their features, which wait here for a verdict."""

features = sa.Table(
    "monitoring_features",
    metadata,
    sa.Column("study", sa.Text, primary_key=True),
    sa.Column("film", sa.Text, primary_key=True),
    sa.Column("encoder", sa.Text, nullable=False),
    sa.Column("features", sa.LargeBinary, nullable=False),
)
"""The encoder's features of the films that got a verdict, from which `calibrate` refits the heads."""

weeks = sa.Table(
    "monitoring_weeks",
    metadata,
    sa.Column("week", sa.Date, primary_key=True),
    sa.Column("station", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("shadow", sa.Boolean, primary_key=True),
    sa.Column("counts", sa.JSON, nullable=False),
)
"""The roll-up, which is all that the figures are read from."""

charts = sa.Table(
    "monitoring_charts",
    metadata,
    sa.Column("station", sa.Text, primary_key=True),
    sa.Column("signal", sa.Text, primary_key=True),
    sa.Column("model", sa.Text, nullable=False),
    sa.Column("baseline_films", sa.Integer, nullable=False),
    sa.Column("level", sa.Double, nullable=False),
    sa.Column("alarm_since", Moment),
    sa.Column("state", sa.JSON, nullable=False),
)
"""The drift charts."""

_APPEND = record.insert().returning(record.c.id)
_MARK_PENDING = pending.insert()
_ENTRIES = record.select().where(record.c.study.in_(sa.bindparam("studies", expanding=True)))


def to_the_hour(moment: datetime) -> datetime:
    """Round a time down as the record does."""
    return moment.replace(minute=0, second=0, microsecond=0)


def row_of(entry: Entry) -> dict[str, str]:
    """Return an entry as a row of the record."""
    return {"study": entry.study, "entry": entry.model_dump_json()}


def append(connection: sa.Connection, entry: Entry) -> None:
    """Add an entry to the record, in the caller's transaction."""
    entry_id = connection.scalar(_APPEND, row_of(entry))
    connection.execute(_MARK_PENDING, {"entry_id": entry_id})


def entries_of(connection: sa.Connection, studies: Iterable[str]) -> Mapping[str, dict[int, Entry]]:
    """Return the entries of each of some studies by their IDs, the oldest first."""
    found: dict[str, dict[int, Entry]] = {}
    for row in sorted(connection.execute(_ENTRIES, {"studies": list(studies)})):
        found.setdefault(row.study, {})[row.id] = _ENTRY.validate_json(row.entry)
    return found
