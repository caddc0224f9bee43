"""From what the model saw to how soon the film should be read. Pure functions."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cxr_triage.inference.manifest import NORMAL, Thresholds

NOTICE = "Research software, not a cleared medical device."
NOT_LOOKED_FOR = "pneumothorax, misplaced tubes or lines, fractures and nodules are not looked for"

_WORDS = {
    "covid": "COVID-19 pattern",
    "not_covid": "no COVID-19 pattern",
    "normal": "no opacity detected",
    "viral_pneumonia": "viral pneumonia pattern",
}


class Priority(StrEnum):
    STAT = "stat"
    URGENT = "urgent"
    ROUTINE = "routine"


@dataclass(frozen=True)
class Involvement:
    """The share of each lung, and of both, that shows an opacity."""

    left: float
    right: float
    total: float
    sides: Literal["image", "patient"] = "image"

    def of_patient(self, *, left_on_image_right: bool) -> "Involvement":
        left, right = (self.right, self.left) if left_on_image_right else (self.left, self.right)
        return replace(self, left=left, right=right, sides="patient")


@dataclass(frozen=True)
class Triage:
    priority: Priority
    urgency: float
    involvement: Involvement
    reason: str


def in_words(label: str) -> str:
    """A label as text for people."""
    return _WORDS.get(label, label.replace("_", " "))


def in_percent(probability: float) -> str:
    """Never 100%, which would claim a certainty that no model has."""
    return f"{min(probability, 0.99):.0%}"


def likeliest(probabilities: Mapping[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


def measure_involvement(lungs: NDArray[np.float32], lesions: NDArray[np.float32]) -> Involvement:
    """`lungs` holds a map for the lung on each side of the image, and `lesions` one map for the film."""
    areas, involved = lungs.sum((1, 2)) + 1e-6, (lungs * lesions).sum((1, 2))
    left, right = (involved / areas).tolist()
    return Involvement(left, right, float(involved.sum() / areas.sum()))


def urgency_of(probabilities: Mapping[str, float], involved: float) -> float:
    """The mean of how likely the film is abnormal and how much lung is involved.

    It leaves out which disease is likeliest, since that is what carries over worst to a new hospital.
    """
    return (1 - probabilities[NORMAL] + involved) / 2


def priority_of(probabilities: Mapping[str, float], involved: float, thresholds: Thresholds) -> Priority:
    if likeliest(probabilities) != NORMAL:
        return Priority.STAT if involved >= thresholds.stat_from else Priority.URGENT
    confident = urgency_of(probabilities, involved) < thresholds.routine_below
    return Priority.ROUTINE if confident else Priority.URGENT


def triage(
    probabilities: Mapping[str, float], involvement: Involvement, thresholds: Thresholds, *, aside: str = ""
) -> Triage:
    """`aside` is a clause to add to the reason."""
    priority = priority_of(probabilities, involvement.total, thresholds)
    clauses = "; ".join(filter(None, [_finding(priority, probabilities, involvement), aside, NOT_LOOKED_FOR]))
    return Triage(priority, urgency_of(probabilities, involvement.total), involvement, f"{clauses}.")


def _finding(priority: Priority, probabilities: Mapping[str, float], involvement: Involvement) -> str:
    if priority is Priority.ROUTINE:
        return "No opacity detected"
    abnormal = f"{in_percent(1 - probabilities[NORMAL])} likely abnormal"
    side = "image " if involvement.sides == "image" else ""
    extent = (
        f"about {involvement.total:.0%} of the lungs "
        f"({side}right {involvement.right:.0%}, {side}left {involvement.left:.0%})"
    )
    if priority is Priority.STAT:
        return f"Extensive opacity over {extent}, {abnormal}"
    if likeliest(probabilities) == NORMAL:
        return f"No definite opacity, but not confidently normal: {abnormal}"
    if involvement.total < 0.02:
        return f"No opacity could be outlined, but the film is {abnormal}"
    return f"Opacity over {extent}, {abnormal}"
