import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_triage.inference.manifest import FOUR_CLASSES, Thresholds
from cxr_triage.triage.gate import View, judge_view
from cxr_triage.triage.priority import (
    Involvement,
    Priority,
    likeliest,
    measure_involvement,
    priority_of,
    triage,
)

LIMITS = Thresholds(routine_below=0.1, stat_from=0.4, frontal_from=0.9)
RANK = [Priority.ROUTINE, Priority.URGENT, Priority.STAT]

shares = st.floats(0, 1)
any_thresholds = st.builds(Thresholds, routine_below=shares, stat_from=shares, frontal_from=shares)
any_probabilities = st.lists(st.floats(0.001, 1), min_size=4, max_size=4).map(
    lambda odds: {label: value / sum(odds) for label, value in zip(FOUR_CLASSES, odds, strict=True)}
)


def opacity(chance):
    return {"covid": 0, "lung_opacity": chance, "normal": 1 - chance, "viral_pneumonia": 0}


@settings(derandomize=True)
@given(any_probabilities, shares, any_thresholds)
def test_a_disease_is_never_routine_and_a_normal_film_never_stat(probabilities, involved, thresholds):
    ruled_out = Priority.STAT if likeliest(probabilities) == "normal" else Priority.ROUTINE
    assert priority_of(probabilities, involved, thresholds) is not ruled_out


@settings(derandomize=True)
@given(any_probabilities, shares, shares, any_thresholds)
def test_more_involved_lung_never_lowers_the_priority(probabilities, one, other, thresholds):
    less, more = (priority_of(probabilities, share, thresholds) for share in sorted((one, other)))
    assert RANK.index(less) <= RANK.index(more)


@pytest.mark.parametrize(
    ("chance", "involved", "priority", "opening"),
    [
        (0.02, 0.0, "routine", "No opacity detected;"),
        (0.30, 0.0, "urgent", "No definite opacity, but not confidently normal: 30%"),
        (0.90, 0.0, "urgent", "No opacity could be outlined"),
        (0.90, 0.2, "urgent", "Opacity over about 20% of the lungs"),
        (1.00, 0.6, "stat", "Extensive opacity over about 60% of the lungs"),
    ],
)
def test_the_reason_gives_the_finding_and_what_is_not_looked_for(chance, involved, priority, opening):
    verdict = triage(opacity(chance), Involvement(involved, involved, involved), LIMITS)
    assert verdict.priority == priority
    assert verdict.reason.startswith(opening)
    assert "pneumothorax" in verdict.reason
    assert "100%" not in verdict.reason


def test_involvement_counts_only_opacity_inside_each_lung():
    lungs, lesions = np.zeros((2, 4, 4), "f4"), np.zeros((4, 4), "f4")
    lungs[0, :, 0] = lungs[1, :2, 3] = 1
    lesions[0, 0] = lesions[:, 1] = lesions[:, 3] = 1
    found = measure_involvement(lungs, lesions)
    assert (found.left, found.right, found.total) == pytest.approx((0.25, 1, 0.5))


@pytest.mark.parametrize(
    ("probabilities", "view"),
    [([0.95, 0, 0, 0, 0.05, 0], View.FRONTAL), ([0.7, 0, 0, 0, 0.2, 0.1], View.LATERAL)],
)
def test_the_gate_passes_only_what_is_surely_frontal(probabilities, view):
    lungs = np.zeros((2, 14, 14), "f4")
    lungs[0, 3:10, 2:6] = 1  # The other has whited out.
    assert judge_view(np.array(probabilities, "f4"), lungs, frontal_from=0.9) is view
