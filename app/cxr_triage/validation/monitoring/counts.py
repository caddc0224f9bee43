"""From one study's entries to what it adds to the weekly counts. Pure functions."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple, Self

from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring.record import (
    CandidateEntry,
    Entry,
    FilmEntry,
    ReadingEntry,
    Result,
    UnreadEntry,
    WithdrawalEntry,
)

type Counts = Counter[str]
"""By keys such as `films`, or `priority` and `stat` joined by `key`."""

_SEPARATOR = "\t"
_BINS_A_DOUBLING = 4


class Cell(NamedTuple):
    """One row of the roll-up."""

    week: date
    station: str
    model: str
    shadow: bool


def key(*parts: object) -> str:
    """Join the parts of a count's key."""
    return _SEPARATOR.join(map(str, parts))


def under(counts: Mapping[str, int], *parts: object) -> Counts:
    """Return the counts whose keys start with `parts`, by the rest of their keys."""
    prefix = key(*parts, "")
    return Counter({name[len(prefix) :]: count for name, count in counts.items() if name.startswith(prefix)})


def week_of(day: date) -> date:
    """Return the Monday on or before `day`."""
    return day - timedelta(days=day.weekday())


def wait_bin(seconds: float) -> int:
    """Return the bin of a waiting time. Each bin is 19% wider than the one before."""
    return int(_BINS_A_DOUBLING * math.log2(max(seconds, 1)))


def wait_quantile(bins: Mapping[str, int], share: float) -> float:
    """Return the seconds within which `share` of the waits in some bins ended."""
    remaining = share * sum(bins.values())
    for number in sorted(bins, key=int):
        if remaining <= bins[number]:
            return float(2 ** ((int(number) + remaining / bins[number]) / _BINS_A_DOUBLING))
        remaining -= bins[number]
    raise ValueError("There are no waits.")


@dataclass
class History:
    """What stands of one study, once later entries have taken the place of earlier ones."""

    films: dict[str, FilmEntry] = field(default_factory=dict)
    candidates: dict[str, Result] = field(default_factory=dict)
    reading: ReadingEntry | None = None
    read_films: dict[str, FilmEntry] = field(default_factory=dict)
    """The films as they were at the reading."""

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> Self:
        """Replay a study's entries, the oldest first."""
        history = cls()
        for entry in entries:
            match entry:
                case FilmEntry():
                    history.films[entry.film] = entry
                case WithdrawalEntry():
                    history.films.pop(entry.film, None)
                    history.read_films.pop(entry.film, None)
                case CandidateEntry():
                    history.candidates[entry.film] = entry.result
                case ReadingEntry():
                    history.reading = entry
                    history.read_films = dict(history.films)
                case UnreadEntry():
                    history.reading = None
                    history.read_films = {}
        return history

    @property
    def judged(self) -> list[FilmEntry]:
        """The assessed films that the reader saw, the most urgent first."""
        assessed = [film for film in self.read_films.values() if not film.result.refusal]
        return sorted(assessed, key=lambda film: (film.result.priority.rank, -(film.result.urgency or 0)))

    @property
    def truth(self) -> dict[str, bool] | None:
        """What was there by the reader's verdict, if that is known. To agree accepts the findings shown."""
        if not (self.reading and self.judged):
            return None
        stated = self.reading.findings or {}
        results = [film.result for film in self.judged]
        shown = _shown(results)
        answer = {name: name in shown for result in results for name in result.probabilities}
        if self.reading.agrees:
            return answer | stated
        # To deny only some of the findings does not say whether the study is normal.
        return stated if any(stated.values()) or stated.keys() >= answer.keys() else None

    @property
    def confirmed(self) -> dict[str, bool]:
        """The part of `truth` that the reader can be held to, finding by finding.

        A reader who agrees that a study is urgent may not have weighed each finding. So mere agreement
        confirms a lone finding, or that there is none.
        """
        truth = self.truth or {}
        present = [name for name, is_present in truth.items() if is_present]
        if not present:
            return truth
        stated = self.reading.findings if self.reading else None
        return ({present[0]: True} if len(present) == 1 else {}) | (stated or {})


def count_study(entries: Iterable[Entry]) -> dict[Cell, Counts]:
    """Return all that one study adds to the roll-up. A reading counts in the week of its film."""
    history = History.of(entries)
    counts: defaultdict[Cell, Counts] = defaultdict(Counter)
    for film in history.films.values():
        counts[cell_of(film)].update(_film_keys(film, history.candidates.get(film.film)))
    if history.reading and history.read_films:
        lead = (history.judged or list(history.read_films.values()))[0]
        counts[cell_of(lead)].update(_reading_keys(history, history.reading))
    return counts


def cell_of(film: FilmEntry) -> Cell:
    """Return the row of the roll-up in which a film is counted."""
    return Cell(week_of(film.at.date()), film.station, film.result.model, film.shadow)


def _film_keys(film: FilmEntry, candidate: Result | None) -> Iterator[str]:
    yield "films"
    yield "excluded" if film.excluded else key("priority", film.result.priority)
    yield key("maker", film.maker)
    if film.result.refusal:
        yield key("refusal", film.result.refusal)
    if candidate:
        yield key("compared", candidate.model)
        yield key("candidate", candidate.model, "pair", film.result.priority, candidate.priority)


def _reading_keys(history: History, reading: ReadingEntry) -> Iterator[str]:
    yield "readings"
    if reading.seconds is not None:
        yield key("wait", reading.priority, wait_bin(reading.seconds))
    judged = history.judged
    if judged and reading.agrees is not None:
        yield "agreed" if reading.agrees else "disagreed"
        if not reading.agrees and judged[0].result.priority is Priority.ROUTINE:
            yield "disagreed_routine"
    if history.truth is None:
        return
    live = list(_verdict_keys([film.result for film in judged], history))
    yield from (key("verdict", name) for name in live)
    candidates = [history.candidates[film.film] for film in judged if film.film in history.candidates]
    # The two models are compared only on studies of which both saw every film.
    if len(candidates) == len(judged) and len({result.model for result in candidates}) == 1:
        model = candidates[0].model
        yield from (key("candidate", model, "live", name) for name in live)
        yield from (key("candidate", model, "own", name) for name in _verdict_keys(candidates, history))


def _verdict_keys(results: Sequence[Result], history: History) -> Iterator[str]:
    """Yield how one model's results for a study's films stand against what was there."""
    routine = all(result.priority is Priority.ROUTINE for result in results)
    abnormal = any((history.truth or {}).values())
    there = {name for name, present in history.confirmed.items() if present}
    shown = _shown(results)
    missed = there - shown
    yield from (key("there", name) for name in there)
    yield from (key("missed", name) for name in missed)
    yield "abnormal" if abnormal else "normal"
    if missed or (abnormal and not shown):
        yield "with_miss"
        if routine:
            yield "routine_with_miss"
    if not abnormal and not routine:
        yield "normal_flagged"


def _shown(results: Iterable[Result]) -> set[str]:
    return {name for result in results for name in result.present}
