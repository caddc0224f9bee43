"""For api/hospital only, and goes with it."""

from cxr_triage.api.dependencies import KeyCheck, KeyName

authenticate = KeyCheck()

__all__ = ["KeyName", "authenticate"]
