"""Studies, their films and the results that wait for delivery."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_MOMENT = sa.DateTime(timezone=True)
_UNREAD = sa.text("read_at IS NULL")
_READ = sa.text("read_at IS NOT NULL")


def upgrade() -> None:
    """Create the first tables."""
    op.create_table(
        "studies",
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
        sa.Column("waiting_since", _MOMENT, nullable=False),
        sa.Column("changed_at", _MOMENT, nullable=False, index=True),
        sa.Column("read_at", _MOMENT),
        sa.Column("read_by", sa.Text),
        sa.Column("agrees", sa.Boolean),
        sa.Index(
            "ix_studies_queue", "tier", "waiting_since", "id", sqlite_where=_UNREAD, postgresql_where=_UNREAD
        ),
        sa.Index("ix_studies_rank", "rank", "read_at", "tier", "waiting_since"),
        sa.Index("ix_studies_read", "read_at", sqlite_where=_READ, postgresql_where=_READ),
    )
    op.create_table(
        "films",
        sa.Column("study_id", sa.Text, sa.ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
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
    op.create_table(
        "deliveries",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("study_id", sa.Text, sa.ForeignKey("studies.id"), nullable=False, index=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("tier", sa.SmallInteger, nullable=False),
        sa.Column("created_at", _MOMENT, nullable=False),
        sa.Column("due_at", _MOMENT, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text),
        sa.Column("payload", sa.Text, nullable=False),
        sa.Column("picture", sa.LargeBinary),
        sa.Index("ix_deliveries_turn", "attempts", "tier", "id", "kind", "due_at"),
        sqlite_autoincrement=True,
    )
