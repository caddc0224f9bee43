"""For api/hospital only, and goes with it."""

from cxr_triage.api.dependencies import services_of as service_of

__all__ = ["service_of"]
