"""Monitoring's settings."""

from pydantic import Field

from cxr_triage.settings import OptionalFolder, Variables


class MonitoringSettings(Variables):
    """What is monitored besides the live model."""

    candidate_dir: OptionalFolder = Field(
        default=None,
        description="The folder of a bundle that also assesses each film, to be compared on the monitoring "
        "page. It changes no result.",
    )
