"""What the monitoring routes take and give, besides the figures of `validation.monitoring.figures`."""

from pydantic import BaseModel, ConfigDict, Field

from cxr_triage.validation.monitoring.summary import PRINTABLE


class BaselineReset(BaseModel):
    """The station whose present films are to become its baseline."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"examples": [{"station": "XR1"}]})

    station: str = Field(max_length=200, pattern=PRINTABLE, description="Its name, as the alarm gives it.")


class MonitoringView(BaseModel):
    """What the monitoring page shows."""

    html: str = Field(description="The figures, with every name in them escaped.")
    stations: list[str] = Field(description="The stations to choose from.")
    models: list[str] = Field(description="The models to choose from.")
