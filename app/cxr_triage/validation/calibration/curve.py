"""How well calibration does at a site, against the number of its films that are labelled."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from tqdm import tqdm

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.validation.calibration.judgement import SICK, flagged, missed, stat_lost
from cxr_triage.validation.calibration.search import Aims, search
from cxr_triage.validation.reporting.tables import Table
from cxr_triage.validation.scoring import ScoredFilm, assessed


@dataclass(frozen=True)
class Trial:
    """How the bundle that one draw of films leaves in service does on other films."""

    written: bool
    missed: float
    flagged: float
    stat_lost: int
    stat_films: int


def calibration_curve(
    base: Bundle,
    pool: Sequence[ScoredFilm],
    held_out: Sequence[ScoredFilm] | None,
    *,
    sizes: Sequence[int],
    draws: int,
    aims: Aims,
) -> dict[int, list[Trial]]:
    """Calibrate on random draws of each size from `pool`, and measure on `held_out` or else on the rest.

    A draw that yields no better bundle leaves `base` in service, as it would at the site. Size 0 is `base`.
    """
    pool = assessed(pool)
    if max(sizes) > len(pool) - (0 if held_out else 1):
        raise SetupError(
            "too_few_films", f"{max(sizes)} films cannot be drawn from {len(pool)}. Lower --size."
        )
    curve = {0: [_trial(base, None, assessed(held_out or pool))]}
    runs = [(size, seed) for size in sorted(set(sizes)) for seed in range(draws)]
    for size, seed in tqdm(runs, "Calibrating", leave=False, disable=None):
        drawn, rest = _draw(pool, size, seed)
        trial = _trial(base, search(base, drawn, aims).bundle, assessed(held_out or rest))
        curve.setdefault(size, []).append(trial)
    return curve


def curve_table(curve: dict[int, list[Trial]]) -> Table:
    """Lay out a curve, with each share's mean over the draws and its range over the middle 80% of them."""

    def spread(shares: list[float]) -> str:
        low, high = np.quantile(shares, (0.1, 0.9))
        return f"{np.mean(shares):.1%}" + (f" ({low:.0%}–{high:.0%})" if len(shares) > 1 else "")

    rows = [
        [
            str(size),
            f"{sum(trial.written for trial in trials)} of {len(trials)}" if size else "",
            spread([trial.missed for trial in trials]),
            spread([trial.flagged for trial in trials]),
            f"{sum(trial.stat_lost for trial in trials)} of {sum(trial.stat_films for trial in trials)}",
        ]
        for size, trials in curve.items()
    ]
    header = ["Films", "Bundles written", "Sick films missed", "Normal films flagged", "Stat films lost"]
    note = (
        "Shares are means over the draws, with the range of the middle 80%. Stat films are summed over them."
    )
    return Table("Other films of the site, after calibrating on a random draw", header, rows, note)


def _draw(pool: Sequence[ScoredFilm], size: int, seed: int) -> tuple[list[ScoredFilm], list[ScoredFilm]]:
    """Return `size` films of random patients, and the films of all the other patients."""
    groups: dict[str, list[ScoredFilm]] = {}
    for film in pool:
        groups.setdefault(film.record.group or str(film.record.path), []).append(film)
    members = list(groups.values())
    drawn: list[ScoredFilm] = []
    rest: list[ScoredFilm] = []
    for index in np.random.default_rng(seed).permutation(len(members)):
        (drawn if len(drawn) < size else rest).extend(members[index])
    return drawn[:size], rest


def _trial(base: Bundle, fitted: Bundle | None, films: Sequence[ScoredFilm]) -> Trial:
    after = [film.under(fitted) for film in films] if fitted else films
    misses = missed(films, after, base.manifest).get(SICK)
    alarms = flagged(films, after, base.manifest)
    if misses is None or not alarms.films:
        raise SetupError("too_few_films", "The films to measure on must hold both sick and normal ones.")
    lost = stat_lost(films, after, base.manifest)
    return Trial(
        written=fitted is not None,
        missed=float(np.mean(misses.after)),
        flagged=float(np.mean(alarms.after)),
        stat_lost=sum(lost.after),
        stat_films=lost.films,
    )
