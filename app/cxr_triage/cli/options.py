"""For the callers that have not moved to `cxr_triage.errors`."""

from cxr_triage.errors import file_errors

__all__ = ["file_errors"]
