"""Thresholds that meet an aim on some scores: a sensitivity, or a share of films that are stat."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from cxr_triage.inference.manifest import OPACITY
from cxr_triage.validation.scoring import ScoredFilm, assessed

_FULL_SITE = 10
"""A site with fewer films than this weighs less than the others, or one film could set a threshold."""

_FEWEST_EXTENSIVE = 10
_FEWEST_NORMAL = 20
_NORMAL_STAT = 0.01
_EXTENSIVE_STAT = 0.8
_EXTENSIVE_STAT_WITH_MARGIN = 0.9
_STEP = 1e-4


def threshold_for_sensitivity(
    scores: ArrayLike, sensitivity: float, sites: Sequence[str] | None = None
) -> float:
    """Return the score that this share of new positive films will reach. `scores` are positive films'.

    A new film falls below the k-th lowest of n scores with a chance of k / (n + 1). With too few films for
    the sensitivity, the result is the lowest score. If `sites` are given, each weighs the same.
    """
    scores = np.asarray(scores, float)
    counts = Counter(sites or ())
    weights = (
        np.array([1 / max(counts[site], _FULL_SITE) for site in sites]) if sites else np.ones(len(scores))
    )
    order = scores.argsort()
    weights = weights[order] * len(scores) / weights.sum()
    chances = (weights.cumsum() - weights / 2 + 0.5) / (len(scores) + 1)
    return float(np.interp(1 - sensitivity, chances, scores[order]))


def films_needed(sensitivity: float) -> int:
    """Return the fewest positive films from which a threshold for this sensitivity can be found."""
    return max(10, math.ceil(round(sensitivity / (1 - sensitivity), 6)))


def fit_stat_from(films: Sequence[ScoredFilm]) -> float | None:
    """Return the involved share of the lungs from which an opacity should be stat.

    It makes 90% of the films with over half the lungs outlined stat. That may fall to 80% to keep stat normal
    films at 1%. The result is None without 10 such films and 20 normal ones, or if none has an opacity.
    """

    def extents(some: Sequence[ScoredFilm]) -> list[float]:
        opaque = (film for film in some if OPACITY in film.present or film.findings[OPACITY] >= 0.5)
        return sorted((film.involved for film in opaque), reverse=True)

    extensive = [film for film in assessed(films) if film.extensive]
    normal = [film for film in assessed(films) if film.record.is_normal]
    shares = extents(extensive)
    if len(extensive) < _FEWEST_EXTENSIVE or len(normal) < _FEWEST_NORMAL or not shares:
        return None

    def reached_by(aim: float) -> float:
        return shares[min(math.ceil(aim * len(extensive)), len(shares)) - 1]

    quiet = max(extents(normal)[int(_NORMAL_STAT * len(normal)) :], default=0) + 2 * _STEP
    threshold = min(max(reached_by(_EXTENSIVE_STAT_WITH_MARGIN), quiet), reached_by(_EXTENSIVE_STAT))
    return round(threshold // _STEP * _STEP, 4)
