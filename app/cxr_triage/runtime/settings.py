"""The one settings object of the service, joined from the section that each package declares."""

import os
from difflib import get_close_matches

from cxr_triage.delivery.settings import DeliverySettings
from cxr_triage.errors import SetupError
from cxr_triage.ingest.settings import EligibilitySettings, ListenerSettings
from cxr_triage.settings import PREFIX, ServerSettings, Settings, is_service_link
from cxr_triage.validation.monitoring.settings import MonitoringSettings
from cxr_triage.worklist.settings import WorklistSettings

_OPTIONS_OF_SERVE = ("HOST", "PORT")


class ServiceSettings(
    Settings,
    ServerSettings,
    ListenerSettings,
    EligibilitySettings,
    WorklistSettings,
    DeliverySettings,
    MonitoringSettings,
):
    """Every setting. It can be passed wherever one section is expected."""


def refuse_unknown_variables() -> None:
    """Raise a `SetupError` that gives the nearest name if a `CXR_TRIAGE_*` variable is no setting.

    A misspelt `API_KEYS` or `PACS_URL` would otherwise leave the service open, or its results unsent.
    """
    known = [name.upper() for name in ServiceSettings.model_fields]
    faults = []
    for variable, value in sorted(os.environ.items()):
        if not value or not variable.upper().startswith(PREFIX):
            continue
        name = variable.upper().removeprefix(PREFIX)
        if not (name in known or name.startswith("TEST_") or is_service_link(name, value)):
            faults.append(f"{variable} is not a setting. {_suggest(name, known)}")
    if faults:
        raise SetupError("bad_setting", " ".join(faults))


def _suggest(name: str, known: list[str]) -> str:
    if name in _OPTIONS_OF_SERVE:
        return f"Use `cxr-triage serve --{name.lower()}`."
    (nearest,) = get_close_matches(name, known, n=1, cutoff=0)
    return f"The nearest is {PREFIX}{nearest}."
