"""Chest X-ray triage. Research software, not a cleared medical device.

    >>> import cxr_triage
    >>> assessment = cxr_triage.assess("chest.dcm")
    >>> print(assessment.priority, assessment.reason)

The names in `__all__` are the Python API. Everything else in the package may change between releases.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from cxr_triage.errors import (
    ChoiceError,
    FilmError,
    FilmTooLargeError,
    NotFrontalChestError,
    SetupError,
    TriageError,
    UnreadableFilmError,
)

if TYPE_CHECKING:
    from cxr_triage.imaging import Film
    from cxr_triage.triage.assessment import Assessment
    from cxr_triage.triage.assessor import Assessor, assess, decode
    from cxr_triage.triage.findings import Finding, Involvement
    from cxr_triage.triage.priority import Priority
    from cxr_triage.triage.wording import FilmWarning

__all__ = [
    "Assessment",
    "Assessor",
    "ChoiceError",
    "Film",
    "FilmError",
    "FilmTooLargeError",
    "FilmWarning",
    "Finding",
    "Involvement",
    "NotFrontalChestError",
    "Priority",
    "SetupError",
    "TriageError",
    "UnreadableFilmError",
    "assess",
    "decode",
]

# ONNX Runtime reports its use to its makers unless this is set before it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# These load on first use, so that `cxr-triage --help` need not wait for OpenCV and ONNX Runtime.
_HOMES = {
    "Assessment": "triage.assessment",
    "Assessor": "triage.assessor",
    "Film": "imaging",
    "FilmWarning": "triage.wording",
    "Finding": "triage.findings",
    "Involvement": "triage.findings",
    "Priority": "triage.priority",
    "assess": "triage.assessor",
    "decode": "triage.assessor",
}

if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
