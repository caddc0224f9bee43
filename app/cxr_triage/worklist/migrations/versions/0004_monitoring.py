"""Add the monitoring record, its roll-up and the drift charts. They start empty."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def upgrade() -> None:
    """Create the tables."""
    op.create_table(
        "monitoring_record",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("study", sa.Text, nullable=False, index=True),
        sa.Column("entry", sa.Text, nullable=False),
    )
    op.create_table("monitoring_pending", sa.Column("entry_id", _ID, primary_key=True, autoincrement=False))
    op.create_table(
        "monitoring_links",
        sa.Column("study_id", sa.Text, sa.ForeignKey("studies.id", ondelete="CASCADE"), primary_key=True),
        sa.Column("sop_instance_uid", sa.Text, primary_key=True),
        sa.Column("study", sa.Text, nullable=False),
        sa.Column("film", sa.Text, nullable=False),
        sa.Column("patient", sa.Text),
        sa.Column("encoder", sa.Text),
        sa.Column("features", sa.LargeBinary),
    )
    op.create_table(
        "monitoring_features",
        sa.Column("study", sa.Text, primary_key=True),
        sa.Column("film", sa.Text, primary_key=True),
        sa.Column("encoder", sa.Text, nullable=False),
        sa.Column("features", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "monitoring_weeks",
        sa.Column("week", sa.Date, primary_key=True),
        sa.Column("station", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, primary_key=True),
        sa.Column("shadow", sa.Boolean, primary_key=True),
        sa.Column("counts", sa.JSON, nullable=False),
    )
    op.create_table(
        "monitoring_charts",
        sa.Column("station", sa.Text, primary_key=True),
        sa.Column("signal", sa.Text, primary_key=True),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("baseline_films", sa.Integer, nullable=False),
        sa.Column("level", sa.Double, nullable=False),
        sa.Column("alarm_since", sa.DateTime(timezone=True)),
        sa.Column("state", sa.JSON, nullable=False),
    )
