import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as reference

from cxr_triage.validation import statistics


def test_measures_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=300)
    answers = np.where(rng.random(300) < 0.6, truth, rng.integers(3, size=300))
    matrix = statistics.confusion(truth, answers, 3)
    assert (matrix == reference.confusion_matrix(truth, answers)).all()
    balanced = statistics.accuracy(statistics.reweight(matrix, [1, 1, 1]))
    assert balanced == pytest.approx(reference.balanced_accuracy_score(truth, answers))

    ill, called, binary = truth == 1, answers == 1, statistics.against_rest(matrix, 1)
    recalls = reference.recall_score(ill, called), reference.recall_score(~ill, ~called)
    assert (statistics.sensitivity(binary), statistics.specificity(binary)) == pytest.approx(recalls)
    assert statistics.harmonic_mean(binary) == pytest.approx(stats.hmean(recalls))
    assert statistics.f1(binary) == pytest.approx(reference.f1_score(ill, called))
    assert statistics.mcc(binary) == pytest.approx(reference.matthews_corrcoef(ill, called))

    tied = (ill + rng.normal(size=300)).round()
    assert statistics.auc(ill, tied).value == pytest.approx(reference.roc_auc_score(ill, tied), abs=1e-4)
    assert np.allclose(statistics.roc(ill, tied), reference.roc_curve(ill, tied, drop_intermediate=False)[:2])


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_a_proportion_has_wilsons_interval(hits):
    found = statistics.proportion(np.arange(20) < hits)
    assert (found.low, found.high) == pytest.approx(
        stats.binomtest(hits, 20).proportion_ci(method="wilson"), abs=1e-4
    )


def test_intervals_hold_the_truth_about_95_times_in_100():
    rng, ill = np.random.default_rng(0), np.arange(120) < 30
    area, recall, held = stats.norm.cdf(2 / 2**0.5), stats.norm.cdf(1), []
    for _ in range(300):
        scores = 2 * ill + rng.normal(size=120)
        auc = statistics.auc(ill, scores)
        mean = statistics.estimate(statistics.harmonic_mean, statistics.confusion(~ill, scores < 1, 2))
        held.append([auc.low <= area <= auc.high, mean.low <= recall <= mean.high])
    assert np.mean(held, 0) == pytest.approx([0.95, 0.95], abs=0.035)


def test_a_perfect_score_on_few_films_is_doubted():
    for found in (
        statistics.auc([1, 1, 0, 0], [4, 3, 2, 1]),
        statistics.estimate(statistics.f1, np.diag([4, 4])),
    ):
        assert found.value == found.high == 1
        assert found.low < 0.8


def test_calibration_error_is_the_gap_in_each_bin_by_its_films():
    confidences, right = [0.95] * 30 + [0.55] * 10, [True] * 24 + [False] * 6 + [True] * 8 + [False] * 2
    assert statistics.calibration_error(confidences, right).value == pytest.approx(0.75 * 0.15 + 0.25 * 0.25)
