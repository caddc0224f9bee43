"""Which films a site wants assessed, by the patient's age, the station and the description."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from pydicom import Dataset

from cxr_triage.ingest.settings import EligibilitySettings

_STATIONS = ("StationName", "PerformedStationName", "PerformedStationAETitle")
_DESCRIPTIONS = ("StudyDescription", "SeriesDescription", "ProtocolName")


def why_ineligible(header: Dataset, age_years: float | None, settings: EligibilitySettings) -> str | None:
    """Say which of the site's rules leaves this film out, or return None if it is to be assessed.

    The sentence quotes nothing from the film. A patient whose age is unknown is within the age limits.
    """
    if age_years is not None:
        if settings.min_age is not None and age_years < settings.min_age:
            return f"This site does not assess patients under {settings.min_age} years of age."
        # A patient is 90 until their 91st birthday.
        if settings.max_age is not None and age_years >= settings.max_age + 1:
            return f"This site does not assess patients over {settings.max_age} years of age."
    if not _passes(header, _STATIONS, settings.stations, settings.excluded_stations):
        return "This site does not assess films from this station."
    if not _passes(header, _DESCRIPTIONS, settings.descriptions, settings.excluded_descriptions):
        return "This site does not assess films with this description."
    return None


def _passes(header: Dataset, keywords: Sequence[str], wanted: Sequence[str], excluded: Sequence[str]) -> bool:
    if not (wanted or excluded):
        return True
    values = [str(header.get(keyword) or "") for keyword in keywords]
    return (not wanted or _matches(values, wanted)) and not _matches(values, excluded)


def _matches(values: Sequence[str], patterns: Sequence[str]) -> bool:
    # Only `*` and `?` are wild, as in a DICOM query. Descriptions such as "CHEST [PA]" hold brackets.
    return any(
        fnmatchcase(_fold(value), _fold(pattern).replace("[", "[[]"))
        for value in values
        for pattern in patterns
    )


def _fold(text: str) -> str:
    return " ".join(text.casefold().split())
