"""The measures that every evaluation and experiment shares, with 95% intervals.

A confusion matrix has a row for each true class and a column for each answer, and may end with a column for
no answer. One of two by two has the positive class first. The measures also take a stack of matrices.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel

from cxr_triage.inference.manifest import FOUR_CLASSES

Array = NDArray[Any]

PAPER_COUNTS = dict(zip(FOUR_CLASSES, (3616, 6012, 10192, 1345), strict=True))
"""The films of each class in the whole COVID-19 Radiography Database, which Li et al. test on a fifth of."""

_Z, _DRAWS, _BINS = 1.959964, 2000, 10


class Estimate(BaseModel, frozen=True):
    value: float
    low: float
    high: float
    films: int


def confusion(truth: ArrayLike, answers: ArrayLike, classes: int) -> Array:
    """From indices of classes."""
    matrix = np.zeros((classes, classes), int)
    np.add.at(matrix, (np.asarray(truth, int), np.asarray(answers, int)), 1)
    return matrix


def against_rest(matrix: Array, positive: int) -> Array:
    """Two by two: one class against all the others."""
    hits, ill, called = matrix[positive, positive], matrix[positive].sum(), matrix[:, positive].sum()
    return np.array([[hits, ill - hits], [called - hits, matrix.sum() - ill - called + hits]])


def reweight(matrix: Array, counts: Sequence[float]) -> Array:
    """The matrix to expect if the classes had these numbers of films."""
    return np.asarray(_ratio(matrix, matrix.sum(-1, keepdims=True)) * np.array(counts)[:, None])


def accuracy(matrix: Array) -> Array:
    return _ratio(np.trace(matrix, axis1=-2, axis2=-1), matrix.sum((-2, -1)))


def sensitivity(matrix: Array) -> Array:
    return _ratio(matrix[..., 0, 0], matrix[..., 0, :].sum(-1))


def specificity(matrix: Array) -> Array:
    return _ratio(matrix[..., 1, 1], matrix[..., 1, :].sum(-1))


def harmonic_mean(matrix: Array) -> Array:
    """Of sensitivity and specificity."""
    first, second = sensitivity(matrix), specificity(matrix)
    return _ratio(2 * first * second, first + second)


def f1(matrix: Array) -> Array:
    return _ratio(2 * matrix[..., 0, 0], matrix[..., 0, :].sum(-1) + matrix[..., :, 0].sum(-1))


def mcc(matrix: Array) -> Array:
    """Matthews' correlation coefficient."""
    margins = matrix.sum(-1).prod(-1, float) * matrix.sum(-2).prod(-1, float)
    return _ratio(matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0], margins**0.5)


def estimate(measure: Callable[[Array], Array], matrix: Array) -> Estimate:
    """The interval is from each row's Dirichlet posterior: a bootstrap would not doubt a perfect score."""
    rng = np.random.default_rng(0)
    rows = [rng.dirichlet(row + 1 / len(row), _DRAWS) * row.sum() for row in matrix]
    return _among(float(measure(matrix)), measure(np.stack(rows, 1)), int(matrix.sum()))


def proportion(shares: ArrayLike) -> Estimate:
    """The mean of one truth value or share a film, with Wilson's interval."""
    shares = np.asarray(shares, float)
    return _wilson(shares.mean(), len(shares), len(shares))


def auc(positive: ArrayLike, scores: ArrayLike) -> Estimate:
    """The area under the ROC curve. Wilson's interval, for as many films as DeLong's variance is worth."""
    positive, scores = np.asarray(positive, bool), np.asarray(scores)
    ill, well = np.sort(scores[positive]), np.sort(scores[~positive])
    above, below = _placements(ill, well), _placements(well, ill)
    area, variance = above.mean(), above.var() / len(ill) + below.var() / len(well)
    worth = area * (1 - area) / variance if variance > 1e-12 else min(len(ill), len(well))
    return _wilson(area, worth, len(scores))


def roc(positive: ArrayLike, scores: ArrayLike) -> tuple[Array, Array]:
    """One minus specificity, and sensitivity, at each threshold from the highest down."""
    positive, scores = np.asarray(positive, bool), np.asarray(scores)
    cuts = np.append(np.inf, np.unique(scores)[::-1])
    false, true = (
        1 - np.sort(part).searchsorted(cuts) / len(part) for part in (scores[~positive], scores[positive])
    )
    return false, true


def reliability(confidences: ArrayLike, right: ArrayLike) -> tuple[Array, Array, Array]:
    """For each tenth of the range of confidence that holds films: how many, their confidence and accuracy."""
    confidences = np.asarray(confidences, float)
    bins = np.minimum((confidences * _BINS).astype(int), _BINS - 1)
    films, stated, found = (
        np.bincount(bins, weights) for weights in (None, confidences, np.asarray(right, float))
    )
    used = films > 0
    return films[used], stated[used] / films[used], found[used] / films[used]


def calibration_error(confidences: ArrayLike, right: ArrayLike) -> Estimate:
    """Expected calibration error of the likeliest label, with a bootstrap interval."""
    confidences, right, rng = np.asarray(confidences), np.asarray(right), np.random.default_rng(0)

    def error(chosen: Array) -> float:
        films, stated, found = reliability(confidences[chosen], right[chosen])
        return float(np.average(np.abs(stated - found), weights=films))

    draws = [error(rng.integers(len(right), size=len(right))) for _ in range(_DRAWS // 4)]
    return _among(error(np.arange(len(right))), draws, len(right))


def _ratio(top: ArrayLike, bottom: ArrayLike) -> Array:
    """Zero where there is nothing to divide by."""
    return np.asarray(top / np.where(bottom, bottom, np.inf))


def _placements(scores: Array, others: Array) -> Array:
    """The share of the sorted `others` that each score exceeds, with ties as halves."""
    return np.asarray(
        (others.searchsorted(scores) + others.searchsorted(scores, "right")) / (2 * len(others))
    )


def _wilson(value: float, worth: float, films: int) -> Estimate:
    pull = _Z**2 / worth
    centre, reach = value + pull / 2, np.sqrt(pull * value * (1 - value) + pull**2 / 4)
    return _rounded(value, max(0, centre - reach) / (1 + pull), (centre + reach) / (1 + pull), films)


def _among(value: float, draws: ArrayLike, films: int) -> Estimate:
    low, high = np.quantile(np.asarray(draws), (0.025, 0.975))
    return _rounded(value, min(low, value), max(high, value), films)


def _rounded(value: float, low: float, high: float, films: int) -> Estimate:
    return Estimate(value=round(value, 4), low=round(low, 4), high=round(high, 4), films=films)
