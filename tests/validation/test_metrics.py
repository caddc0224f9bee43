"""The metrics of an evaluation, on films whose right figures are known."""

import numpy as np
import pytest

from cxr_triage.validation.evaluation.metrics import differences, metrics_of
from cxr_triage.validation.evaluation.queue import STAT_FINDINGS, simulate_queue
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.scoring import Outline
from tests.validation.scored import EXTENSIVE, FORMAT_1, FORMAT_2, bundle_of, found, refused, scored

MANIFEST = FORMAT_1.manifest


def counts(films, manifest=MANIFEST):
    return {key: (round(e.value * e.films), e.films) for key, e in metrics_of(films, manifest).items()}


def test_each_figure_counts_its_own_films():
    films = [
        scored("covid", "covid", involved=0.6, outline=EXTENSIVE),
        scored("covid", "lung_opacity", involved=0.3, outline=EXTENSIVE),
        scored("covid", "normal", outline=Outline(of_film=0.05, of_lungs=0.2, holds_peak=False)),
        scored("lung_opacity", "lung_opacity"),
        scored("viral_pneumonia", "covid"),
        scored("normal", "normal"),
        scored("normal", "covid", involved=0.5),
        scored("other_abnormal", "normal"),
        scored("not_covid", "viral_pneumonia"),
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
    assert expected.items() <= counts(films).items()
    figures = metrics_of(films, MANIFEST)
    assert figures["paper_accuracy"].value == pytest.approx((3616 / 3 + 6012 + 10192 / 2) / 21165, abs=1e-4)
    assert figures["film_chance/covid"].value == pytest.approx(0.15)
    assert figures["urgency_auc"].value == pytest.approx((1 + 0.5 + 4) / 10)


def test_a_refusal_is_shown_and_flatters_nothing():
    films = [
        scored("covid", "normal"),
        refused("covid", EXTENSIVE),
        scored("normal", "covid"),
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
    assert expected.items() <= counts(films).items()
    assert Summary.of(films, MANIFEST, data="").refusals["covid"] == {"not_chest": 1}


def test_a_model_without_thresholds_is_scored_on_its_own_labels_alone():
    bundle = bundle_of(("not_tb", "tb"), thresholds=None)
    pairs = [("tb", "tb"), ("normal", "not_tb"), ("not_tb", "tb"), ("other_abnormal", "tb")]
    counted = counts([scored(*pair, bundle=bundle) for pair in pairs], bundle.manifest)
    assert (counted["accuracy"], counted["sensitivity/tb"], counted["specificity/tb"]) == (
        (2, 3),
        (1, 1),
        (1, 2),
    )
    assert not any("routine" in key for key in counted)


def test_a_summary_breaks_figures_down_by_site():
    films = [scored("not_covid", "covid", site="new"), scored("normal", "normal", site="old")]
    sites = Summary.of(films, MANIFEST, data="").by["site"]
    assert {name: figures["miscalled/covid"].value for name, figures in sites.items()} == {"new": 1, "old": 0}


def test_each_finding_counts_the_films_of_which_it_is_known():
    films = [
        found("abnormal", [-3, 3], findings={"effusion": True}),
        found("effusion", [3, -3]),
        found("pneumothorax", [-3, -3, 5]),
        found("other_abnormal", [-3], findings={"tuberculosis": True, "effusion": False}),
        found("normal", [-3, 1]),
        found("normal", [-3, -4]),
    ]
    expected = {
        "finding_sensitivity/effusion": (1, 2),
        "finding_specificity/effusion": (2, 3),
        "finding_stat/pneumothorax": (1, 1),
        "left_routine/effusion": (0, 2),
        "left_routine/tuberculosis": (1, 1),
        "left_routine/abnormal": (1, 4),
        "normal_not_routine": (1, 2),
    }
    assert expected.items() <= counts(films, FORMAT_2.manifest).items()
    metrics = metrics_of(films, FORMAT_2.manifest)
    assert metrics["finding_auc/effusion"].value == pytest.approx(5 / 6, abs=1e-4)
    assert "finding_auc/opacity" not in metrics


def test_a_model_that_only_tells_sites_apart_gains_nothing_in_the_mean_of_their_aucs():
    films = [found("lung_opacity", [2], site="a")] * 40 + [found("normal", [2], site="a")] * 10
    films += [found("lung_opacity", [-2], site="b")] * 5 + [found("normal", [-2], site="b")] * 90
    metrics = metrics_of(films, FORMAT_2.manifest)
    assert metrics["finding_auc/opacity"].value > 0.85
    assert metrics["site_auc/opacity"].value == 0.5
    shares = [metrics[f"normal_not_routine{kind}"].value for kind in ("", "_mean", "_worst")]
    assert shares == [0.1, 0.5, 1]


def test_two_models_are_compared_film_by_film():
    sick = [found("lung_opacity", [3])] * 20
    first = sick + [found("normal", [4])] * 30 + [found("normal", [-3])] * 70
    second = sick + [found("normal", [4])] * 10 + [found("normal", [-3])] * 90
    changes = differences(first, second, (FORMAT_2.manifest,) * 2)
    assert changes["normal_not_routine"].value == -0.2
    assert changes["normal_not_routine"].high < 0
    assert changes["finding_auc/opacity"].value == 0.2
    assert changes["left_routine/opacity"].low < 0 < changes["left_routine/opacity"].high


def test_a_stat_finding_jumps_the_queue_and_the_others_pay_for_it():
    films = [found("pneumothorax", [-6, -6, 6])] * 5 + [found("normal", [-6])] * 95
    waits = simulate_queue(films, FORMAT_2.manifest)
    stat = waits[STAT_FINDINGS]
    normal = waits["normal"]
    assert stat == waits["pneumothorax"]
    assert stat.mean < 10  # It waits for little but the film that is being read.
    assert stat.first_come_mean == pytest.approx(normal.first_come_mean, rel=0.15)
    total = np.average([stat.mean, normal.mean], weights=[5, 95])
    assert total == pytest.approx(
        np.average([stat.first_come_mean, normal.first_come_mean], weights=[5, 95]), rel=0.02
    )


def test_a_missed_finding_waits_longer_than_in_order_of_arrival():
    films = [found("effusion", [-6, -6])] * 10 + [found("normal", [3])] * 90
    missed = simulate_queue(films, FORMAT_2.manifest)["effusion"]
    assert missed.mean > 2 * missed.first_come_mean
