"""The tables as they are today. Every change needs a file in migrations/versions."""

from datetime import UTC, datetime

import sqlalchemy as sa

from cxr_triage.worklist.ranking import PRIOR_TIER


class Moment(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite would forget the zone, and PostgreSQL would give the server's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Convert a time to UTC before it is stored."""
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        """Give a stored time its zone back."""
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def now() -> datetime:
    """Return the time in UTC."""
    return datetime.now(UTC)


metadata = sa.MetaData()
_UNREAD = sa.text("read_at IS NULL")
_READ = sa.text("read_at IS NOT NULL")
_SERIAL = sa.BigInteger().with_variant(sa.Integer, "sqlite")

# The columns are what is listed, sorted and searched. `state` holds the rest of a `Study`, as JSON.
studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("study_uid", sa.Text, nullable=False, index=True),
    sa.Column("patient_id", sa.Text, nullable=False),
    sa.Column("patient_issuer", sa.Text, nullable=False, server_default=""),
    sa.Column("patient_name", sa.Text, nullable=False),
    sa.Column("birth_date", sa.Date),
    sa.Column("sex", sa.Text, nullable=False, server_default=""),
    sa.Column("accession_number", sa.Text, nullable=False, index=True),
    sa.Column("search_text", sa.Text, nullable=False),
    sa.Column("description", sa.Text, nullable=False, server_default=""),
    sa.Column("taken_on", sa.Date),
    sa.Column("taken_time", sa.Text, nullable=False, server_default=""),
    sa.Column("requested_priority", sa.Text),
    sa.Column("rank", sa.SmallInteger, nullable=False),
    sa.Column("tier", sa.SmallInteger, nullable=False),
    sa.Column("turn_at", Moment),
    sa.Column("prior", sa.Boolean, nullable=False),
    sa.Column("prior_cause", sa.Text),
    sa.Column("was_old", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("has_film", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("withdrawn", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("patient_conflict", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("urgency", sa.Double),
    sa.Column("label", sa.Text),
    sa.Column("findings", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("cause", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("waiting_since", Moment, nullable=False),
    sa.Column("changed_at", Moment, nullable=False, index=True),
    sa.Column("read_at", Moment),
    sa.Column("read_by", sa.Text),
    sa.Column("agrees", sa.Boolean),
    sa.Column("reader_findings", sa.JSON(none_as_null=True)),
    sa.Column("final_report", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("state", sa.Text, nullable=False, server_default="{}"),
    sa.Index("ix_studies_queue", "tier", "turn_at", "id", sqlite_where=_UNREAD, postgresql_where=_UNREAD),
    sa.Index("ix_studies_rank", "rank", "read_at", "tier", "turn_at"),
    sa.Index("ix_studies_read", "read_at", sqlite_where=_READ, postgresql_where=_READ),
    sa.Index("ix_studies_patient", "patient_id", "taken_on"),
)

QUEUE_ORDER = (studies.c.tier, studies.c.turn_at, studies.c.id)
"""The order in which unread studies are to be read."""
LISTED = ~studies.c.withdrawn
"""The studies that still have an instance."""
CURRENT = studies.c.tier < PRIOR_TIER
"""The listed studies that are no priors."""

films = sa.Table(
    "films",
    metadata,
    sa.Column("study_id", sa.ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True, index=True),
    sa.Column("rank", sa.SmallInteger, nullable=False),
    sa.Column("urgency", sa.Double),
    sa.Column("instance", sa.Text, nullable=False, server_default=""),
    sa.Column("heatmaps", sa.JSON, nullable=False),
    sa.Column("picture", sa.LargeBinary),
)

history = sa.Table(
    "history",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id", ondelete="CASCADE"), nullable=False, index=True),
    sa.Column("at", Moment, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("actor", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
)

# What the RIS has said, for films that are still to come.
orders = sa.Table(
    "orders",
    metadata,
    sa.Column("patient_id", sa.Text, primary_key=True),
    sa.Column("accession_number", sa.Text, primary_key=True),
    sa.Column("patient_issuer", sa.Text, primary_key=True),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("changed_at", Moment, nullable=False, index=True),
)

# The patient who survives each merge, for films that still come under the number that has gone.
merges = sa.Table(
    "merges",
    metadata,
    sa.Column("patient_id", sa.Text, primary_key=True),
    sa.Column("patient_issuer", sa.Text, primary_key=True),
    sa.Column("survivor_id", sa.Text, nullable=False, index=True),
    sa.Column("survivor", sa.Text, nullable=False),
    sa.Column("changed_at", Moment, nullable=False),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", _SERIAL, primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    sa.Column("subject", sa.Text, nullable=False, server_default=""),
    sa.Column("revision", sa.Integer, nullable=False, server_default="0"),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("tier", sa.SmallInteger, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("due_at", Moment, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("refused", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("last_error", sa.Text),
    sa.Column("payload", sa.Text, nullable=False),
    sa.Column("picture", sa.LargeBinary),
    sa.Column("rendered", sa.LargeBinary),
    sa.Index("ix_deliveries_turn", "tier", "id", "kind", "due_at"),
    sqlite_autoincrement=True,
)
