import pytest

from cxr_triage.validation.evaluation.figures import figures_of
from cxr_triage.validation.evaluation.readings import Outline
from cxr_triage.validation.evaluation.summary import Summary
from tests.validation.readings import EXTENSIVE, MANIFEST, manifest_of, reading, refused


def counts(readings, manifest=MANIFEST):
    return {key: (round(e.value * e.films), e.films) for key, e in figures_of(readings, manifest).items()}


def test_each_figure_counts_its_own_films():
    readings = [
        reading("covid", "covid", involved=0.6, outline=EXTENSIVE),
        reading("covid", "lung_opacity", involved=0.3, outline=EXTENSIVE),
        reading("covid", "normal", outline=Outline(of_film=0.05, of_lungs=0.2, holds_peak=False)),
        reading("lung_opacity", "lung_opacity"),
        reading("viral_pneumonia", "covid"),
        reading("normal", "normal"),
        reading("normal", "covid", involved=0.5),
        reading("other_abnormal", "normal"),
        reading("not_covid", "viral_pneumonia"),
    ]
    expected = {
        "accuracy": (4, 9),
        "sensitivity/covid": (1, 3),
        "specificity/covid": (4, 6),
        "miscalled/covid": (2, 6),
        "diseased_routine": (1, 5),
        "other_abnormal_routine": (1, 1),
        "normal_not_routine": (1, 2),
        "normal_stat": (1, 2),
        "extensive_stat/covid": (1, 2),
        "peak/covid": (2, 3),
    }
    assert expected.items() <= counts(readings).items()
    figures = figures_of(readings, MANIFEST)
    assert figures["paper_accuracy"].value == pytest.approx((3616 / 3 + 6012 + 10192 / 2) / 21165, abs=1e-4)
    assert figures["film_chance/covid"].value == pytest.approx(0.15)
    assert figures["urgency_auc"].value == pytest.approx((1 + 0.5 + 4) / 10)


def test_a_refusal_is_shown_and_flatters_nothing():
    readings = [
        reading("covid", "normal"),
        refused("covid", EXTENSIVE),
        reading("normal", "covid"),
        refused("normal"),
    ]
    expected = {
        "refused": (2, 4),
        "accuracy": (0, 4),
        "specificity/covid": (0, 2),
        "miscalled/covid": (1, 1),
        "diseased_routine": (1, 1),
        "normal_not_routine": (2, 2),
        "extensive_stat/covid": (0, 1),
    }
    assert expected.items() <= counts(readings).items()
    assert Summary.of(readings, MANIFEST, data="").refusals["covid"] == {"not_chest": 1}


def test_a_model_without_thresholds_is_scored_on_its_own_labels_alone():
    manifest = manifest_of(("not_tb", "tb"), thresholds=None)
    pairs = [("tb", "tb"), ("normal", "not_tb"), ("not_tb", "tb"), ("other_abnormal", "tb")]
    found = counts([reading(*pair, manifest=manifest) for pair in pairs], manifest)
    assert (found["accuracy"], found["sensitivity/tb"], found["specificity/tb"]) == ((2, 3), (1, 1), (1, 2))
    assert not any("routine" in key for key in found)


def test_a_summary_breaks_figures_down_by_site():
    readings = [reading("not_covid", "covid", site="new"), reading("normal", "normal", site="old")]
    sites = Summary.of(readings, MANIFEST, data="").by["site"]
    assert {name: figures["miscalled/covid"].value for name, figures in sites.items()} == {"new": 1, "old": 0}
