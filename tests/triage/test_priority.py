"""The pure rules: priority, wording, involvement and the gate."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cxr_triage.inference.manifest import OPACITY_SPEC, Manifest, Thresholds
from cxr_triage.triage.findings import Finding, Involvement, image_side, measure_involvement
from cxr_triage.triage.gate import View, judge_view, refusal
from cxr_triage.triage.priority import Priority, decide, prioritise
from cxr_triage.triage.wording import limits_of, reason_of

LIMITS = Thresholds(stat_from=0.4, frontal_from=0.9)


def spec(name, **fields):
    return OPACITY_SPEC.model_copy(update={"name": name, "words": name, "threshold": 0.2, **fields})


SPECS = [spec("opacity"), spec("pneumothorax", stat_from=0.7), spec("nodule", auc=0.79)]
shares = st.floats(0, 1)
any_probabilities = st.fixed_dictionaries({each.name: shares for each in SPECS})


@settings(derandomize=True)
@given(any_probabilities, any_probabilities, shares, shares)
def test_a_likelier_or_larger_finding_never_lowers_priority_or_urgency(one, other, involved, more):
    greater = {name: max(one[name], other[name]) for name in one}
    before = prioritise(SPECS, one, involved, LIMITS)
    after = prioritise(SPECS, greater, max(involved, more), LIMITS)
    assert after[0].rank <= before[0].rank
    assert 0 <= before[1] <= after[1] <= 1


@settings(derandomize=True)
@given(shares)
def test_no_threshold_hides_a_stat_film(threshold):
    assert decide(spec("opacity", threshold=threshold), 0.65, 0.6, LIMITS)[:2] == (True, "stat")
    assert decide(spec("pneumothorax", threshold=threshold, stat_from=0.7), 0.7, 0, LIMITS)[:2] == (
        True,
        "stat",
    )


@pytest.mark.parametrize(
    ("found", "involved", "priority", "opening"),
    [
        ({}, 0, "routine", "No opacity, pneumothorax or nodule detected."),
        ({"opacity": 0.3}, 0, "urgent", "Possible opacity, 30% likely."),
        ({"opacity": 0.9}, 0.2, "urgent", "Opacity over about 20% of the lungs (image right 20%"),
        ({"opacity": 1}, 0.6, "stat", "Extensive opacity over about 60% of the lungs"),
        ({"opacity": 0.9, "pneumothorax": 0.8}, 0, "stat", "Pneumothorax, 80% likely; opacity, 90% likely."),
        ({"pneumothorax": 0.5}, 0, "urgent", "Pneumothorax, 50% likely."),
        ({"nodule": 1}, 0, "routine", "Nodule, 99% likely, which raises no priority."),
    ],
)
def test_the_most_urgent_finding_sets_the_priority_and_opens_the_reason(found, involved, priority, opening):
    probabilities = {each.name: found.get(each.name, 0) for each in SPECS}
    findings = [
        Finding(
            each.name, each.words, each.code, probability, *decide(each, probability, involved, LIMITS)[:2]
        )
        for each, probability in zip(SPECS, probabilities.values(), strict=True)
    ]
    assert prioritise(SPECS, probabilities, involved, LIMITS)[0] == priority
    reason = reason_of(findings, Involvement(involved, involved, involved), [], [])
    assert reason.startswith(opening)
    assert "100%" not in reason


def test_a_format_1_film_is_routine_only_while_its_urgency_is_low():
    limits = LIMITS.model_copy(update={"routine_below": 0.1})
    priorities = [decide(OPACITY_SPEC, chance, 0.05, limits).priority for chance in (0.14, 0.16)]
    assert priorities == [Priority.ROUTINE, Priority.URGENT]


def test_the_limits_come_from_the_manifests():
    common = {"format": 2, "name": "a", "version": "1", "description": "", "labels": ("x", "normal")}
    default = Manifest(
        **common,
        input_size=64,
        thresholds=LIMITS,
        findings=SPECS[:2],
        not_looked_for=("fractures", "nodules"),
        not_ruled_out=("pneumothorax",),
    )
    add_on = Manifest(**common, input_size=64, findings=SPECS[2:])
    assert limits_of(default) == "pneumothorax cannot be ruled out; fractures and nodules are not looked for"
    assert (
        limits_of(default, add_on)
        == "pneumothorax and nodule cannot be ruled out; fractures are not looked for"
    )


def test_involvement_counts_only_opacity_inside_each_lung():
    lungs = np.zeros((2, 4, 4), "f4")
    lesions = np.zeros((4, 4), "f4")
    lungs[0, :, 0] = lungs[1, :2, 3] = 1
    lesions[0, 0] = lesions[:, 1] = lesions[:, 3] = 1
    found = measure_involvement(lungs, lesions)
    assert (found.left, found.right, found.total) == pytest.approx((0.25, 1, 0.5))


@pytest.mark.parametrize(("columns", "side"), [([3], "left"), ([5], "right"), ([3, 5], "both")])
def test_sides_meet_between_the_lungs_even_when_the_chest_is_off_centre(columns, side):
    lungs = np.zeros((2, 12, 12), "f4")
    lungs[0, :, 5:7] = lungs[1, :, 10:12] = 1
    heat = np.zeros((6, 6), "f4")
    heat[4, columns] = 1
    assert image_side(heat, lungs) == side


@pytest.mark.parametrize(
    ("probabilities", "view", "sure"),
    [
        ([0.95, 0, 0, 0, 0.05, 0], View.FRONTAL, False),
        ([0.89, 0, 0, 0, 0.06, 0.05], View.LATERAL, False),
        ([0.02, 0, 0, 0, 0.9, 0.08], View.LATERAL, True),
    ],
)
def test_the_gate_passes_only_what_is_surely_frontal_and_says_when_it_is_unsure(probabilities, view, sure):
    lungs = np.zeros((2, 14, 14), "f4")
    lungs[0, 3:10, 2:6] = 1  # The other has whited out.
    outputs = {"view": np.array(probabilities, "f4"), "lungs": lungs}
    assert judge_view(outputs, frontal_from=0.9) is view
    assert refusal(View.LATERAL, outputs).sure == sure
