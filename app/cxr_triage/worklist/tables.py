"""The tables as they are today. Every change needs a file in migrations/versions."""

from datetime import UTC, datetime

import sqlalchemy as sa


class Moment(sa.TypeDecorator[datetime]):
    """In UTC, which SQLite forgets and PostgreSQL turns into the server's zone."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


def now() -> datetime:
    return datetime.now(UTC)


metadata = sa.MetaData()
_UNREAD, _READ = sa.text("read_at IS NULL"), sa.text("read_at IS NOT NULL")

studies = sa.Table(
    "studies",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("study_uid", sa.Text, nullable=False, index=True),
    sa.Column("patient_id", sa.Text, nullable=False),
    sa.Column("patient_name", sa.Text, nullable=False),
    sa.Column("accession_number", sa.Text, nullable=False),
    sa.Column("search_text", sa.Text, nullable=False),
    sa.Column("taken_on", sa.Date),
    sa.Column("requested_priority", sa.Text),
    sa.Column("rank", sa.SmallInteger, nullable=False),
    sa.Column("tier", sa.SmallInteger, nullable=False),
    sa.Column("prior", sa.Boolean, nullable=False),
    sa.Column("urgency", sa.Double),
    sa.Column("label", sa.Text),
    sa.Column("cause", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("revision", sa.Integer, nullable=False),
    sa.Column("waiting_since", Moment, nullable=False),
    sa.Column("changed_at", Moment, nullable=False, index=True),
    sa.Column("read_at", Moment),
    sa.Column("read_by", sa.Text),
    sa.Column("agrees", sa.Boolean),
    sa.Index(
        "ix_studies_queue", "tier", "waiting_since", "id", sqlite_where=_UNREAD, postgresql_where=_UNREAD
    ),
    sa.Index("ix_studies_rank", "rank", "read_at", "tier", "waiting_since"),
    sa.Index("ix_studies_read", "read_at", sqlite_where=_READ, postgresql_where=_READ),
)

films = sa.Table(
    "films",
    metadata,
    sa.Column("study_id", sa.ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
    sa.Column("sop_instance_uid", sa.Text, primary_key=True),
    sa.Column("rank", sa.SmallInteger, nullable=False),
    sa.Column("prior", sa.Boolean, nullable=False),
    sa.Column("urgency", sa.Double),
    sa.Column("label", sa.Text),
    sa.Column("cause", sa.Text),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("prediction", sa.JSON(none_as_null=True)),
    sa.Column("heatmaps", sa.JSON, nullable=False),
    sa.Column("picture", sa.LargeBinary),
)

deliveries = sa.Table(
    "deliveries",
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("study_id", sa.ForeignKey("studies.id"), nullable=False, index=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("tier", sa.SmallInteger, nullable=False),
    sa.Column("created_at", Moment, nullable=False),
    sa.Column("due_at", Moment, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("last_error", sa.Text),
    sa.Column("payload", sa.Text, nullable=False),
    sa.Column("picture", sa.LargeBinary),
    sa.Index("ix_deliveries_turn", "attempts", "tier", "id", "kind", "due_at"),
    sqlite_autoincrement=True,
)
