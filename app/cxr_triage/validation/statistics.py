"""The statistics that every evaluation and experiment shares, with 95% intervals.

A confusion matrix has a row for each true class and a column for each answer, and may end with a column for
no answer. One of two by two has the positive class first. The measures also take a stack of matrices.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from cxr_triage.inference.manifest import FOUR_CLASSES

type Array = NDArray[Any]

PAPER_COUNTS = dict(zip(FOUR_CLASSES, (3616, 6012, 10192, 1345), strict=True))
"""The films of each class in the whole COVID-19 Radiography Database, which Li et al. test on a fifth of."""

Z = 1.959964
"""The number of standard deviations that a 95% interval reaches to each side."""
FEWEST_FOR_SITE_AUC = 5
"""A site counts in the mean of the sites' AUCs if it has this many films with a finding, and without."""

_DRAWS = 2000
_BINS = 10


class Estimate(BaseModel, frozen=True):
    """A figure, its 95% interval and the number of films that it rests on."""

    value: float
    low: float
    high: float
    films: int


def confusion(truth: ArrayLike, answers: ArrayLike, classes: int) -> Array:
    """Count a confusion matrix from the indices of classes."""
    matrix = np.zeros((classes, classes), int)
    np.add.at(matrix, (np.asarray(truth, int), np.asarray(answers, int)), 1)
    return matrix


def against_rest(matrix: Array, positive: int) -> Array:
    """Reduce a confusion matrix to two by two: one class against all the others."""
    hits = matrix[positive, positive]
    ill = matrix[positive].sum()
    called = matrix[:, positive].sum()
    return np.array([[hits, ill - hits], [called - hits, matrix.sum() - ill - called + hits]])


def reweight(matrix: Array, counts: Sequence[float]) -> Array:
    """Return the matrix to expect if the classes had these numbers of films."""
    return np.asarray(_ratio(matrix, matrix.sum(-1, keepdims=True)) * np.array(counts)[:, None])


def accuracy(matrix: Array) -> Array:
    """Return the share of all films that got the right answer."""
    return _ratio(np.trace(matrix, axis1=-2, axis2=-1), matrix.sum((-2, -1)))


def sensitivity(matrix: Array) -> Array:
    """Return the share of positive films that were called positive."""
    return _ratio(matrix[..., 0, 0], matrix[..., 0, :].sum(-1))


def specificity(matrix: Array) -> Array:
    """Return the share of negative films that were called negative."""
    return _ratio(matrix[..., 1, 1], matrix[..., 1, :].sum(-1))


def harmonic_mean(matrix: Array) -> Array:
    """Return the harmonic mean of sensitivity and specificity."""
    first = sensitivity(matrix)
    second = specificity(matrix)
    return _ratio(2 * first * second, first + second)


def f1(matrix: Array) -> Array:
    """Return the harmonic mean of sensitivity and positive predictive value."""
    return _ratio(2 * matrix[..., 0, 0], matrix[..., 0, :].sum(-1) + matrix[..., :, 0].sum(-1))


def mcc(matrix: Array) -> Array:
    """Return Matthews' correlation coefficient."""
    margins = matrix.sum(-1).prod(-1, float) * matrix.sum(-2).prod(-1, float)
    return _ratio(matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0], margins**0.5)


def estimate(measure: Callable[[Array], Array], matrix: Array) -> Estimate:
    """Measure a confusion matrix, with an interval from each row's Dirichlet posterior.

    A bootstrap would not doubt a perfect score.
    """
    rng = np.random.default_rng(0)
    rows = [rng.dirichlet(row + 1 / len(row), _DRAWS) * row.sum() for row in matrix]
    return among(float(measure(matrix)), measure(np.stack(rows, 1)), int(matrix.sum()))


def proportion(shares: ArrayLike) -> Estimate:
    """Return the mean of one truth value or share a film, with Wilson's interval."""
    shares = np.asarray(shares, float)
    return _wilson(shares.mean(), len(shares), len(shares))


def share(count: float, total: int) -> Estimate:
    """Return `count` out of `total` films, with Wilson's interval. `total` is not zero."""
    return _wilson(count / total, total, total)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Return the plain mean of independent estimates, such as each site's own.

    Their intervals are combined by the method of variance estimates recovery (Zou and Donner 2008).
    """
    count = len(estimates)
    value = sum(each.value for each in estimates) / count
    down = math.hypot(*(each.value - each.low for each in estimates)) / count
    up = math.hypot(*(each.high - each.value for each in estimates)) / count
    return _rounded(value, value - down, value + up, sum(each.films for each in estimates))


def among(value: float, draws: ArrayLike, films: int) -> Estimate:
    """Give a value the interval that holds the middle 95% of some random draws of it."""
    low, high = np.quantile(np.asarray(draws), (0.025, 0.975))
    return _rounded(value, min(low, value), max(high, value), films)


def auc(positive: ArrayLike, scores: ArrayLike) -> Estimate:
    """Return the area under the ROC curve.

    Its interval is Wilson's, for as many films as DeLong's variance is worth.
    """
    positive = np.asarray(positive, bool)
    above, below = _placements(positive, np.asarray(scores))
    area = above.mean()
    variance = above.var() / len(above) + below.var() / len(below)
    worth = area * (1 - area) / variance if variance > 1e-12 else min(len(above), len(below))
    return _wilson(area, worth, len(positive))


def auc_difference(positive: ArrayLike, first: ArrayLike, second: ArrayLike) -> Estimate:
    """Return the AUC of `second` less that of `first` on the same films, with DeLong's paired interval."""
    positive = np.asarray(positive, bool)
    before = _placements(positive, np.asarray(first))
    after = _placements(positive, np.asarray(second))
    changes = [new - old for old, new in zip(before, after, strict=True)]
    value = changes[0].mean()
    reach = Z * math.sqrt(sum(change.var() / len(change) for change in changes))
    return _rounded(value, value - reach, value + reach, len(positive))


def share_difference(first: ArrayLike, second: ArrayLike) -> Estimate:
    """Return the share of `second` less that of `first` on the same films.

    The interval is Bonett and Price's (2012) for paired proportions.
    """
    changes = np.asarray(second, int) - np.asarray(first, int)
    films = len(changes)
    gained = (np.sum(changes > 0) + 1) / (films + 2)
    lost = (np.sum(changes < 0) + 1) / (films + 2)
    reach = Z * math.sqrt((gained + lost - (gained - lost) ** 2) / (films + 2))
    return _rounded(changes.mean(), max(gained - lost - reach, -1), min(gained - lost + reach, 1), films)


def mean_site_auc(positive: ArrayLike, scores: ArrayLike, sites: ArrayLike) -> Estimate | None:
    """Return the mean of each site's own AUC, or None if no site has enough films of both kinds.

    A model that only tells hospitals apart gains nothing here, as it does in the AUC of the pooled films.
    """
    positive = np.asarray(positive, bool)
    scores = np.asarray(scores)
    sites = np.asarray(sites)
    areas = []
    for site in np.unique(sites):
        here = sites == site
        if min(positive[here].sum(), (~positive[here]).sum()) >= FEWEST_FOR_SITE_AUC:
            areas.append(auc(positive[here], scores[here]))
    return mean_of(areas) if areas else None


def roc(positive: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    """Return one minus specificity, and sensitivity, at each threshold from the highest down."""
    positive = np.asarray(positive, bool)
    scores = np.asarray(scores)
    cuts = np.append(np.inf, np.unique(scores)[::-1])

    def flagged(part: Array) -> Array:
        return np.asarray(1 - np.sort(part).searchsorted(cuts) / len(part))

    return flagged(scores[~positive]), flagged(scores[positive])


def reliability(confidences: ArrayLike, right: ArrayLike) -> tuple[Array, Array, Array]:
    """Return the number of films, their confidence and their accuracy in each filled tenth of confidence."""
    confidences = np.asarray(confidences, float)
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    films = np.bincount(bins)
    stated = np.bincount(bins, confidences)
    found = np.bincount(bins, np.asarray(right, float))
    used = films > 0
    return films[used], stated[used] / films[used], found[used] / films[used]


def calibration_error(confidences: ArrayLike, right: ArrayLike) -> Estimate:
    """Return the expected calibration error of the likeliest label, with a bootstrap interval."""
    confidences = np.asarray(confidences)
    right = np.asarray(right)
    rng = np.random.default_rng(0)

    def error(chosen: Array) -> float:
        films, stated, found = reliability(confidences[chosen], right[chosen])
        return float(np.average(np.abs(stated - found), weights=films))

    draws = [error(rng.integers(len(right), size=len(right))) for _ in range(_DRAWS // 4)]
    return among(error(np.arange(len(right))), draws, len(right))


def _ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """Divide, and give zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom, bottom, np.inf))


def _placements(positive: Array, scores: Array) -> tuple[Array, Array]:
    """Return the share of the other kind that each positive film exceeds, and that each negative one does."""

    def exceeded(part: Array, others: Array) -> Array:
        others = np.sort(others)
        return np.asarray(others.searchsorted(part) + others.searchsorted(part, "right")) / (2 * len(others))

    return exceeded(scores[positive], scores[~positive]), exceeded(scores[~positive], scores[positive])


def _wilson(value: float, worth: float, films: int) -> Estimate:
    pull = Z**2 / worth
    centre = value + pull / 2
    reach = np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return _rounded(value, max(0, centre - reach) / (1 + pull), (centre + reach) / (1 + pull), films)


def _rounded(value: float, low: float, high: float, films: int) -> Estimate:
    return Estimate(value=round(value, 4), low=round(low, 4), high=round(high, 4), films=films)
