"""Whether a fit is better than the bundle that it started from, judged on films that it did not see."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr

from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.calibration.tuning import is_clear, is_sick, raising
from cxr_triage.validation.catalog.labels import is_disease, right_answers
from cxr_triage.validation.scoring import ScoredFilm

_CHANCE = 0.05
"""A gain is established if chance alone would give one as large less often than this."""
_Z_FOR_POWER = 1.645 + 0.842
"""A test at that level finds a true gain four times in five when the gain is this many standard errors."""

SICK = "sick"


@dataclass(frozen=True)
class Change:
    """Whether something bad, such as being missed, befalls each of some films before and after."""

    before: Sequence[bool]
    after: Sequence[bool]

    @classmethod
    def of(
        cls,
        before: Sequence[ScoredFilm],
        after: Sequence[ScoredFilm],
        among: Callable[[ScoredFilm], object],
        is_bad: Callable[[ScoredFilm], bool],
    ) -> Change:
        """Compare two scorings of the same films, over those of `before` that `among` accepts."""
        pairs = [(old, new) for old, new in zip(before, after, strict=True) if among(old)]
        return cls([is_bad(old) for old, _ in pairs], [is_bad(new) for _, new in pairs])

    @property
    def films(self) -> int:
        """Return the number of films that are compared."""
        return len(self.before)

    @property
    def gain(self) -> int:
        """Return how many fewer films it befalls after."""
        return sum(self.before) - sum(self.after)

    @property
    def is_established(self) -> bool:
        """Say whether the gain is beyond chance, by an exact one-sided McNemar test."""
        changed = self._changed
        return self.gain > 0 and bdtr((changed - self.gain) // 2, changed, 0.5) < _CHANCE

    @property
    def growth_to_settle(self) -> float:
        """Return how many times as many films would probably establish a gain of this size."""
        return _Z_FOR_POWER**2 * self._changed / self.gain**2 if self.gain > 0 else math.inf

    def exceeds(self, sensitivity: float) -> bool:
        """Say whether more films are missed after than before, and than this sensitivity allows."""
        return sum(self.after) > max(sum(self.before), most_missed(self.films, sensitivity))

    def in_words(self, befall: str) -> str:
        """Put both counts in a clause, round words such as "sick films would be missed"."""
        return f"{sum(self.after)} of {self.films} {befall}, against {sum(self.before)} now"

    @property
    def _changed(self) -> int:
        return int(np.not_equal(self.before, self.after).sum())


@dataclass(frozen=True)
class Judgement:
    """What cross-validation says of a fit."""

    faults: Sequence[str] = ()
    """The fit is worse in each of these ways."""
    is_better: bool = False
    """It has no fault, and a gain beyond chance."""
    growth_to_settle: float = math.inf
    """This many times as many films would probably establish a gain that is in doubt."""


def most_missed(films: int, sensitivity: float) -> int:
    """Return how many of these sick films may be missed: the share allowed, and half a standard error."""
    expected = films * (1 - sensitivity)
    return math.ceil(round(expected + math.sqrt(expected * sensitivity) / 2, 6))


def missed(
    before: Sequence[ScoredFilm], after: Sequence[ScoredFilm], manifest: Manifest
) -> dict[str, Change]:
    """Compare the films left routine: all sick ones, under `SICK`, and then those with each finding."""

    def of_finding(name: str) -> Change:
        return Change.of(before, after, lambda film: film.record.shows(name), _is_routine)

    changes = {SICK: Change.of(before, after, lambda film: is_sick(film.record, manifest), _is_routine)}
    changes |= {spec.name: of_finding(spec.name) for spec in raising(manifest)}
    return {name: change for name, change in changes.items() if change.films}


def stat_lost(before: Sequence[ScoredFilm], after: Sequence[ScoredFilm], manifest: Manifest) -> Change:
    """Compare the films that were stat, and are not known to be normal."""

    def was_stat(film: ScoredFilm) -> bool:
        return film.priority is Priority.STAT and not is_clear(film.record, manifest)

    return Change.of(before, after, was_stat, lambda film: film.priority is not Priority.STAT)


def flagged(before: Sequence[ScoredFilm], after: Sequence[ScoredFilm], manifest: Manifest) -> Change:
    """Compare the normal films that are not routine."""
    return Change.of(before, after, lambda f: is_clear(f.record, manifest), lambda f: not _is_routine(f))


def judge_triage(
    before: Sequence[ScoredFilm],
    after: Sequence[ScoredFilm],
    manifest: Manifest,
    *,
    sensitivity: float,
    max_flagged: float,
) -> Judgement:
    """Judge new priorities. More false alarms are a fair price only for a sensitivity that was lacking."""
    misses = missed(before, after, manifest)
    lost = stat_lost(before, after, manifest)
    alarms = flagged(before, after, manifest)
    faults = [f"{sum(lost.after)} of {lost.films} stat films would no longer be stat"] if lost.gain else []
    faults += [
        change.in_words(f"{name} films would be missed")
        for name, change in misses.items()
        if change.exceeds(sensitivity)
    ]
    mended = [c for c in misses.values() if c.gain > 0 and sum(c.before) > (1 - sensitivity) * c.films]
    if alarms.gain < 0:
        rise = alarms.in_words("normal films would be flagged")
        if not mended:
            faults.append(f"{rise}, for no sensitivity that was lacking")
        elif sum(alarms.after) > max_flagged * alarms.films:
            faults.append(f"{rise}, which is over --max-flagged {max_flagged:g} (or lower --sensitivity)")
    return _judgement(faults, [alarms, *mended])


def judge_classes(
    before: Sequence[ScoredFilm], after: Sequence[ScoredFilm], manifest: Manifest, *, sensitivity: float
) -> Judgement:
    """Judge new class probabilities. Accuracy must not be bought with the films of a disease."""

    def right(film: ScoredFilm) -> frozenset[str]:
        return right_answers(film.record.label, manifest.labels)

    def is_wrong(film: ScoredFilm) -> bool:
        return film.answer not in right(film)

    def of_label(label: str) -> Change:
        return Change.of(before, after, lambda film: film.record.label == label, is_wrong)

    wrong = Change.of(before, after, right, is_wrong)
    by_label = {
        label: of_label(label)
        for label in sorted({film.record.label for film in before if right(film)})
        if any(map(is_disease, right_answers(label, manifest.labels))) and not label.startswith("not_")
    }
    faults = [
        change.in_words(f"{label} films would get a wrong class")
        for label, change in by_label.items()
        if change.exceeds(sensitivity)
    ]
    if wrong.gain < 0:
        faults.append(wrong.in_words("films would get a wrong class"))
    return _judgement(faults, [wrong, *by_label.values()])


def _judgement(faults: Sequence[str], gains: Sequence[Change]) -> Judgement:
    if faults:
        return Judgement(faults)
    if any(change.is_established for change in gains):
        return Judgement(is_better=True)
    return Judgement(growth_to_settle=min(change.growth_to_settle for change in gains))


def _is_routine(film: ScoredFilm) -> bool:
    return film.priority is Priority.ROUTINE
