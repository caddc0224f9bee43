"""For api/hospital only, and goes with it."""

from cxr_triage.api.dependencies import ServicesDep as SharedHospital
from cxr_triage.runtime.services import Services as Hospital

__all__ = ["Hospital", "SharedHospital"]
