"""A simulated reading queue: how long each finding waits in the worklist's order, and in order of arrival.

The design follows Baltruschat et al. 2021, with a made-up department in place of their hospital's times.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from cxr_triage.inference.manifest import NORMAL, Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.evaluation.metrics import conditions_of
from cxr_triage.validation.evaluation.summary import Waits
from cxr_triage.validation.scoring import ScoredFilm, can_be_stat
from cxr_triage.validation.statistics import Array
from cxr_triage.worklist import ranking
from cxr_triage.worklist.settings import WorklistSettings

STAT_FINDINGS = "stat findings"

_DAYS = 100
_FILMS_AN_HOUR = (2,) * 8 + (8,) * 12 + (2,) * 4
_MINUTES_A_FILM = 8
_START = datetime(2000, 1, 1, tzinfo=UTC)

ASSUMPTIONS = (
    f"Minutes until a reader opens the film, over {_DAYS} simulated days. Films arrive at random, "
    f"{max(_FILMS_AN_HOUR)} an hour from 08:00 to 20:00 and {min(_FILMS_AN_HOUR)} an hour at night, drawn "
    f"from these films in their own mix. One reader works round the clock, takes {_MINUTES_A_FILM} minutes a "
    "film on average, is never interrupted, and always opens the first film of the worklist, with its "
    "default settings. Stat findings are a pneumothorax, any other finding that can be stat, and over half "
    "the lungs outlined."
)


def simulate_queue(films: Sequence[ScoredFilm], manifest: Manifest) -> dict[str, Waits]:
    """Return the waits by what the films truly show. Both orders get the same arrivals and reading times."""
    rng = np.random.default_rng(0)
    hours = np.repeat(np.arange(24 * _DAYS), rng.poisson(np.tile(_FILMS_AN_HOUR, _DAYS)))
    arrivals = np.sort(hours + rng.random(len(hours))) * 60
    durations = rng.exponential(_MINUTES_A_FILM, len(arrivals))
    drawn = rng.permutation(len(arrivals)) % len(films)
    if len(films) > len(arrivals):
        drawn = rng.choice(len(films), len(arrivals), replace=False)

    first_come = _waits(arrivals, durations, lambda waiting, _: waiting[0])
    triaged = _waits(arrivals, durations, _worklist_order([films[int(index)] for index in drawn], arrivals))
    waits = {}
    for name, members in _kinds(films, manifest).items():
        among = np.isin(drawn, members)
        if among.any():
            waits[name] = Waits(
                films=len(members),
                mean=round(triaged[among].mean(), 1),
                longest=round(triaged[among].max(), 1),
                first_come_mean=round(first_come[among].mean(), 1),
                first_come_longest=round(first_come[among].max(), 1),
            )
    return waits


type _Choice = Callable[[list[int], float], int]
"""A choice picks one of the waiting arrivals, which are listed oldest first, at a given minute."""


def _worklist_order(films: Sequence[ScoredFilm], arrivals: Array) -> _Choice:
    settings = WorklistSettings.model_construct()
    times = [_START + timedelta(minutes=minute) for minute in arrivals.tolist()]
    priorities = [film.priority or Priority.NOT_ASSESSED for film in films]
    turns = [
        ranking.turn_at(priority, None if film.refusal else film.urgency, time, settings)
        for film, priority, time in zip(films, priorities, times, strict=True)
    ]

    def choose(waiting: list[int], minute: float) -> int:
        now = _START + timedelta(minutes=minute)
        return min(
            waiting, key=lambda i: (ranking.waiting_tier(priorities[i], times[i], now, settings), turns[i])
        )

    return choose


def _waits(arrivals: Array, durations: Array, choose: _Choice) -> Array:
    minutes = arrivals.tolist()
    waits = np.zeros(len(minutes))
    waiting: list[int] = []
    arrived = 0
    now = 0.0
    for duration in durations.tolist():
        if not waiting:
            now = max(now, minutes[arrived])
        while arrived < len(minutes) and minutes[arrived] <= now:
            waiting.append(arrived)
            arrived += 1
        chosen = choose(waiting, now)
        waiting.remove(chosen)
        waits[chosen] = now - minutes[chosen]
        now += duration
    return waits


def _kinds(films: Sequence[ScoredFilm], manifest: Manifest) -> dict[str, list[int]]:
    """Return the indices of the films with a stat finding, of those with each finding, and of normal ones."""
    stat = {spec.name for spec in manifest.looks_for if can_be_stat(spec)}
    stat.add("pneumothorax")
    kinds: dict[str, list[int]] = {}
    for index, film in enumerate(films):
        names = [NORMAL] if film.record.is_normal else conditions_of(film, manifest)
        if film.extensive or stat.intersection(names):
            names.append(STAT_FINDINGS)
        for name in names:
            kinds.setdefault(name, []).append(index)
    return dict(
        sorted(kinds.items(), key=lambda kind: (kind[0] != STAT_FINDINGS, kind[0] == NORMAL, kind[0]))
    )
