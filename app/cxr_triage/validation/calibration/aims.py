"""The thresholds of app/cxr_triage/triage/priority.py that meet its aims on a set of calibrated readings."""

import math
from collections.abc import Iterable, Sequence

from cxr_triage.inference.manifest import NORMAL
from cxr_triage.validation.evaluation.readings import Reading

DISEASED_ROUTINE, ABNORMAL_ROUTINE, NORMAL_NOT_ROUTINE, NORMAL_STAT = 0.05, 0.25, 0.15, 0.01
"""The most of each that is aimed at."""
EXTENSIVE_STAT, _WITH_MARGIN = 0.8, 0.9

_EVEN_ODDS = 0.25
"""The urgency of a clear film that is as likely abnormal as not. None above it is confidently normal."""
_STEP = 1e-4


def routine_below(
    *, diseased: Sequence[Reading], abnormal: Sequence[Reading], normal: Sequence[Reading]
) -> float:
    """The middle of the range in which all aims hold or, if there is none, the most that disease allows."""

    def urgencies(readings: Sequence[Reading]) -> list[float]:
        return [r.urgency if r.answer == NORMAL else math.inf for r in readings]

    high = min(
        _EVEN_ODDS,
        _passed_by(DISEASED_ROUTINE, urgencies(diseased)),
        _passed_by(ABNORMAL_ROUTINE, urgencies(abnormal)),
    )
    low = -_passed_by(NORMAL_NOT_ROUTINE, (-urgency for urgency in urgencies(normal)))
    return _rounded_down(min(high, (max(low, 0) + high) / 2))


def stat_from(*, extensive: Sequence[Reading], normal: Sequence[Reading]) -> float | None:
    """As high as leaves a margin on extensive films. Normal films can take up the margin, but no more.

    None if the model calls every extensive film normal, so that no threshold would make one stat.
    """
    shares = sorted(r.involved for r in extensive if r.answer != NORMAL)
    if not shares:
        return None
    with_margin, without = (
        shares[-min(math.ceil(aim * len(extensive)), len(shares))] for aim in (_WITH_MARGIN, EXTENSIVE_STAT)
    )
    alarms = sorted((r.involved for r in normal if r.answer != NORMAL), reverse=True)
    quiet = max(alarms[int(NORMAL_STAT * len(normal)) :], default=0) + 2 * _STEP
    return _rounded_down(min(max(with_margin, quiet), without))


def _passed_by(share: float, values: Iterable[float]) -> float:
    """A new film falls below it with a chance of at most `share`: the k-th of n has k / (n + 1)."""
    ordered = sorted(values)
    return ordered[max(int(share * (len(ordered) + 1)) - 1, 0)] if ordered else math.inf


def _rounded_down(value: float) -> float:
    """Which errs towards urgency for both thresholds."""
    return round(max(value, 0) // _STEP * _STEP, 4)
