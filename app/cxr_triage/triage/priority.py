"""How soon a film should be read, by the probabilities of its findings. These rules are pure functions."""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from cxr_triage.inference.manifest import OPACITY, FindingSpec, Thresholds

_LIKELY = 0.5


class Priority(StrEnum):
    """How soon to read a film or a study, from first to last."""

    STAT = "stat"
    URGENT = "urgent"
    NOT_ASSESSED = "not_assessed"
    """The model could not look at the film, so it may hide anything. No prediction has this priority."""
    ROUTINE = "routine"

    @property
    def rank(self) -> int:
        """Return the place in the reading order, where stat is 0."""
        return _RANKS[self]

    @staticmethod
    def most_urgent(priorities: Iterable[Priority]) -> Priority:
        """Return the one to read first, or routine if there are none."""
        return min(priorities, key=_RANKS.__getitem__, default=Priority.ROUTINE)


_RANKS = {priority: rank for rank, priority in enumerate(Priority)}


class Decision(NamedTuple):
    """What the rules make of one finding."""

    present: bool
    priority: Priority
    urgency: float


def decide(spec: FindingSpec, probability: float, involved: float, thresholds: Thresholds) -> Decision:
    """Judge one finding. `involved` is the share of the lungs that shows an opacity.

    What makes a finding stat also makes it present, so no `threshold` can hide a stat film.
    """
    present = probability >= spec.threshold
    is_stat = spec.stat_from is not None and probability >= spec.stat_from
    if spec.name == OPACITY:
        urgency = (probability + involved) / 2
        is_stat |= probability >= min(spec.threshold, _LIKELY) and involved >= thresholds.stat_from
        present |= thresholds.routine_below is not None and urgency >= thresholds.routine_below
    else:
        can_be_stat = spec.stat_from is not None or Priority(spec.priority) is Priority.STAT
        urgency = probability if can_be_stat else probability / 2
    if not spec.raises_priority:
        return Decision(present or is_stat, Priority.ROUTINE, 0.0)
    if is_stat:
        return Decision(True, Priority.STAT, urgency)
    return Decision(present, Priority(spec.priority) if present else Priority.ROUTINE, urgency)


def prioritise(
    specs: Sequence[FindingSpec],
    probabilities: Mapping[str, float],
    involved: float,
    thresholds: Thresholds,
    *,
    can_be_routine: bool = True,
) -> tuple[Priority, float]:
    """Return a film's priority and urgency, which are the greatest of its findings'.

    Neither depends on which disease is likeliest, since that carries over worst to a new hospital.
    """
    decisions = [decide(spec, probabilities[spec.name], involved, thresholds) for spec in specs]
    least = Priority.ROUTINE if can_be_routine else Priority.URGENT
    priority = Priority.most_urgent([least, *(decision.priority for decision in decisions)])
    return priority, max(decision.urgency for decision in decisions)
