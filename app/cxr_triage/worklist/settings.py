"""The worklist's settings."""

from pydantic import Field, SecretStr

from cxr_triage.settings import Variables


class WorklistSettings(Variables):
    """Where the worklist is kept, for how long, and in what order."""

    database_url: SecretStr | None = Field(
        default=None,
        description="`postgresql://USER:PASSWORD@HOST/NAME`, which replicas need. By default the worklist is "
        "a SQLite file in `DATA_DIR`.",
    )
    retention_days: float = Field(
        default=30,
        gt=0,
        le=36_500,
        description="A study is deleted this long after its last film, unless it is unread and not routine.",
    )
    max_wait_hours: float = Field(
        default=12,
        gt=0,
        le=8_760,
        description="A study that has waited this long is overdue, and is listed among the urgent ones.",
    )
    prior_after_days: int | None = Field(
        default=None,
        ge=1,
        description="If set, a study that is more than this many days old when it arrives is a prior by its "
        "date alone. A scanner with a wrong clock can then hide a stat film.",
    )
