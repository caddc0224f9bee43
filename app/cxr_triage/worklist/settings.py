"""The worklist's settings. docs/worklist.md explains them."""

from pydantic import Field, SecretStr

from cxr_triage.settings import Variables


class WorklistSettings(Variables):
    database_url: SecretStr | None = None
    retention_days: float = Field(30, gt=0, le=36_500)
    max_wait_hours: float = Field(12, gt=0, le=8_760)
    prior_after_days: int = Field(3, ge=1)
