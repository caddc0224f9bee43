"""Drift: whether a station's films have moved away from its own baseline.

Each signal has a control chart. The chart learns the signal's mean and covariance from the station's first
films, and then follows an exponentially weighted moving average (EWMA) of each new film's distance from that
mean. docs/monitoring.md gives the method, and how well it works.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.imaging import Grey

type Vector = NDArray[np.float64]

BASELINE_FILMS = 500
"""A chart learns from this many films before it raises any alarm."""

_NEWEST_WEIGHT = 0.02
"""The newest film's share of the moving average, which so reflects about the last hundred films."""

_FEW_FILMS = 10
"""A kind of film that the baseline holds this many of gets half its own mean, and half the station's."""

_SIDE = 224
_BORDER = 16
_QUANTILES = (0.01, 0.1, 0.5, 0.9, 0.99)
_OCTAVES = 4

_BRIGHTENING = np.array([0.083, 0.142, 0.144, 0.078, 0.052, -0.083, -0.089, -0.094, -0.098])
"""How the picture statistics of the training films differ, on average, between gammas of 0.8 and 1.25."""


class Signal(StrEnum):
    """One thing about a station's films that is watched for drift."""

    BRIGHTNESS = "brightness"
    TEXTURE = "texture"
    SCORES = "scores"
    REFUSALS = "refusals"

    @property
    def words(self) -> str:
        """The signal as it is named in a sentence."""
        return _RULES[self].words


@dataclass(frozen=True)
class _Rule:
    words: str
    limit: float
    """The distance from the baseline, in standard deviations of single films, that raises an alarm."""
    least_spread: float
    """Added to the baseline's spread, so that a value that never varied cannot alarm on a trifle."""
    direction: Vector | None = None
    """Set if only a change in this direction counts."""


# Patients differ so much in brightness that a changed gamma hides among the nine picture statistics. A chart
# that looks in that one direction has less noise, and so can have a lower limit. The scores and refusals also
# move with who comes to the hospital, so their limits are wide.
_RULES = {
    Signal.BRIGHTNESS: _Rule("brightness", limit=0.45, least_spread=0.01, direction=_BRIGHTENING),
    Signal.TEXTURE: _Rule("contrast or sharpness", limit=0.7, least_spread=0.01),
    Signal.SCORES: _Rule("model scores", limit=0.6, least_spread=0.02),
    Signal.REFUSALS: _Rule("refusals", limit=0.55, least_spread=0.3),
}


def picture_statistics(pixels: Grey) -> list[float]:
    """Return five quantiles of a film's greys, and the logarithm of its detail at four scales.

    The film is sampled rather than averaged down, which is many times quicker and keeps its fine noise. The
    border is left out, since collimation and burnt-in text are there.
    """
    inner = cv2.resize(pixels, (_SIDE, _SIDE))[_BORDER:-_BORDER, _BORDER:-_BORDER]
    shares = np.cumsum(cv2.calcHist([inner], [0], None, [256], [0, 256])) / inner.size
    statistics = list(np.searchsorted(shares, _QUANTILES) / 255)
    octave = inner.astype(np.float32)
    for _ in range(_OCTAVES):
        smaller = np.asarray(cv2.pyrDown(octave), np.float32)
        # The mean of square roots follows the tissue, where a plain mean would follow wires and edges.
        detail = np.sqrt(np.abs(octave - cv2.pyrUp(smaller))).mean() ** 2
        statistics.append(np.log(detail + 0.05))
        octave = smaller
    return [round(float(value), 3) for value in statistics]


def signals_of(picture: Sequence[float] | None, urgency: float | None) -> dict[Signal, Sequence[float]]:
    """Return what one film gives to each chart. A refused film has no statistics and no urgency."""
    if picture is None or urgency is None:
        return {Signal.REFUSALS: [1]}
    return {
        Signal.BRIGHTNESS: picture,
        Signal.TEXTURE: picture,
        Signal.SCORES: [urgency],
        Signal.REFUSALS: [0],
    }


@dataclass
class Chart:
    """The control chart of one signal at one station.

    Each film is compared with the baseline's films of its own kind, such as an adult's AP film. So a ward
    round of portable films is no drift.
    """

    signal: Signal
    counts: dict[str, int] = field(default_factory=dict)
    """The baseline's films, by kind."""
    sums: dict[str, Vector] = field(default_factory=dict)
    """The sum of their values, by kind."""
    products: Vector = field(default_factory=lambda: np.zeros(()))
    """The sum of the outer product of each film's values with themselves."""
    average: Vector = field(default_factory=lambda: np.zeros(()))
    alarm: bool = False

    @property
    def baseline_films(self) -> int:
        """How many films the baseline holds so far."""
        return sum(self.counts.values())

    @property
    def level(self) -> float:
        """How far the recent films are from the baseline. An alarm starts at 1."""
        return float(np.linalg.norm(self.average)) / _RULES[self.signal].limit

    def add(self, values: Sequence[float], kind: str) -> None:
        """Learn from one film or, once the baseline is whole, compare the film with it."""
        film = np.asarray(values, float)
        if self.baseline_films < BASELINE_FILMS:
            self.counts[kind] = self.counts.get(kind, 0) + 1
            self.sums[kind] = self.sums.get(kind, 0) + film
            self.products = self.products + np.outer(film, film)
            return
        step = self._whitening @ (film - self._means.get(kind, self._mean))
        # A few freak films must not raise an alarm by themselves.
        farthest = len(step) ** 0.5 + 3
        step *= farthest / max(farthest, float(np.linalg.norm(step)))
        self.average = self.average + _NEWEST_WEIGHT * (step - self.average)
        # An alarm ends well under the level at which it starts, so that it does not flicker.
        self.alarm = self.level >= (0.5 if self.alarm else 1)

    def to_json(self) -> dict[str, Any]:
        """Return the chart's state as it is stored."""
        return {
            "counts": self.counts,
            "sums": {kind: total.tolist() for kind, total in self.sums.items()},
            "products": self.products.tolist(),
            "average": self.average.tolist(),
            "alarm": self.alarm,
        }

    @classmethod
    def from_json(cls, signal: Signal, state: Mapping[str, Any]) -> Self:
        """Rebuild a chart from what `to_json` gave."""
        return cls(
            signal,
            counts=dict(state["counts"]),
            sums={kind: np.array(total) for kind, total in state["sums"].items()},
            products=np.array(state["products"]),
            average=np.array(state["average"]),
            alarm=state["alarm"],
        )

    @cached_property
    def _mean(self) -> Vector:
        return np.asarray(np.sum(list(self.sums.values()), axis=0) / self.baseline_films)

    @cached_property
    def _means(self) -> dict[str, Vector]:
        return {
            kind: (self.sums[kind] + _FEW_FILMS * self._mean) / (count + _FEW_FILMS)
            for kind, count in self.counts.items()
        }

    @cached_property
    def _whitening(self) -> Vector:
        """The matrix that turns a film's offset from its mean into uncorrelated standard deviations."""
        rule = _RULES[self.signal]
        between = sum(np.outer(total, total) / self.counts[kind] for kind, total in self.sums.items())
        covariance = (self.products - between) / (self.baseline_films - len(self.counts))
        covariance += rule.least_spread**2 * np.eye(len(covariance))
        whitening = np.asarray(np.linalg.inv(np.linalg.cholesky(covariance)), float)
        if rule.direction is None:
            return whitening
        along = whitening @ rule.direction
        return np.asarray(along / np.linalg.norm(along) @ whitening, float).reshape(1, -1)
