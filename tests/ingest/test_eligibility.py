"""The site's rules on which films are assessed."""

import pytest
from pydicom import Dataset

from cxr_triage.ingest.eligibility import why_ineligible
from cxr_triage.ingest.settings import EligibilitySettings


@pytest.mark.parametrize(
    ("rules", "age", "cause"),
    [
        ({}, 0.1, None),
        ({"min_age": 16}, 15.9, "under 16"),
        ({"min_age": 16}, 16, None),
        ({"min_age": 16, "max_age": 90}, None, None),
        ({"max_age": 90}, 90.9, None),
        ({"max_age": 90}, 91, "over 90"),
        ({"stations": "icu-1, er-*"}, 40, None),
        ({"stations": "ER"}, 40, "station"),
        ({"stations": "ER-*", "excluded_stations": "er-?"}, 40, "station"),
        ({"descriptions": "xr chest [pa]"}, 40, None),
        ({"descriptions": "*thorax*"}, 40, "description"),
        ({"excluded_descriptions": "*RIBS*"}, 40, "description"),
    ],
)
def test_a_film_is_left_out_only_by_a_rule_that_the_reason_names(rules, age, cause):
    header = Dataset()
    header.StationName = "ER-2"
    header.StudyDescription = "XR  Chest [PA]"
    header.SeriesDescription = "Left ribs"
    reason = why_ineligible(header, age, EligibilitySettings(**rules))
    assert cause in reason if cause else reason is None


def test_a_film_that_names_no_station_is_on_neither_list():
    assert why_ineligible(Dataset(), 40, EligibilitySettings(stations="ER-*"))
    assert why_ineligible(Dataset(), 40, EligibilitySettings(excluded_stations="ER-*")) is None
