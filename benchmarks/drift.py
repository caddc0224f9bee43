"""Replay real films through the drift charts: `python -m benchmarks.drift findings.csv`.

Each source of films stands for one station. A trial shuffles its films, so that none comes twice, and gives
the first to the baseline. The rest come either unchanged, to count false alarms, or with changed processing.
"""

import csv
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import typer

from benchmarks.report import Rows, print_table, verdict
from cxr_triage.errors import FilmError
from cxr_triage.imaging import Film, Grey, decode
from cxr_triage.inference.bundle import find_bundles
from cxr_triage.triage.pipeline import Pipeline
from cxr_triage.validation.monitoring.drift import (
    BASELINE_FILMS,
    Chart,
    Signal,
    picture_statistics,
    signals_of,
)

_WITHIN_FILMS = 100
_LEAD_IN_FILMS = 100
_FEWEST_FILMS = BASELINE_FILMS + _LEAD_IN_FILMS + _WITHIN_FILMS
_RUN_FILMS = 20
_PICTURE_SIGNALS = (Signal.BRIGHTNESS, Signal.TEXTURE)
_MODEL_SIGNALS = (Signal.SCORES, Signal.REFUSALS)


def _gamma(exponent: float, pixels: Grey) -> Grey:
    return np.asarray(np.round(255 * (np.arange(256) / 255) ** exponent), np.uint8)[pixels]


def _narrow_window(pixels: Grey) -> Grey:
    return np.asarray(cv2.addWeighted(pixels, 1.2, pixels, 0, -0.2 * 128))


def _blur(sigma: float, pixels: Grey) -> Grey:
    """`sigma` is in pixels of a film that is 224 wide."""
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), sigma * max(pixels.shape) / 224))


def _sharpen(pixels: Grey) -> Grey:
    return np.asarray(cv2.addWeighted(pixels, 1.5, _blur(1, pixels), -0.5, 0))


def _raise_local_contrast(pixels: Grey) -> Grey:
    return np.asarray(cv2.addWeighted(pixels, 0.7, cv2.createCLAHE(2, (8, 8)).apply(pixels), 0.3, 0))


def _add_noise(pixels: Grey) -> Grey:
    noisy = pixels + np.random.default_rng(int(pixels.sum())).normal(0, 3, pixels.shape)
    return np.asarray(noisy.round().clip(0, 255), np.uint8)


CHANGES: dict[str, Callable[[Grey], Grey]] = {
    "Gamma 0.8": partial(_gamma, 0.8),
    "Gamma 1.25": partial(_gamma, 1.25),
    "Contrast raised by 20%": _narrow_window,
    "Sharpening (unsharp mask, 50%)": _sharpen,
    "Smoothing (0.6 px in 224)": partial(_blur, 0.6),
    "Local contrast (30% CLAHE)": _raise_local_contrast,
    "Noise (3 greys in 255)": _add_noise,
}
SLIGHT_CHANGES: dict[str, Callable[[Grey], Grey]] = {"Gamma 0.9": partial(_gamma, 0.9)}
"""These show where the charts' sensitivity ends, and have no target."""


@dataclass(frozen=True)
class Source:
    """Films that were taken at one site and published in one way."""

    films: list[Grey]
    views: list[str]
    labels: list[str]


def read_sources(catalog: Path, splits: Sequence[str]) -> list[Source]:
    """Read the sources that have enough films for a trial. Each top folder was resized in its own way."""
    rows_by_source = defaultdict(list)
    with catalog.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if not splits or row["split"] in splits:
                rows_by_source[row["collection"], row["site"], Path(row["path"]).parts[0]].append(row)
    sources = []
    for (collection, site, _), rows in rows_by_source.items():
        if len(rows) >= _FEWEST_FILMS and "mixed" not in site:
            print(f"- {collection}, {site}: {len(rows):,} films")
            films = [decode((catalog.parent / row["path"]).read_bytes()).pixels for row in rows]
            sources.append(Source(films, [row["view"] for row in rows], [row["label"] for row in rows]))
    print()
    return sources


class Replay:
    """The trials of one source."""

    def __init__(self, source: Source, *, trials: int) -> None:
        self.source = source
        self._trials = trials
        self._random = np.random.default_rng(0)
        self._statistics = cache(self._measure)

    def delays(self, change: Callable[[Grey], Grey]) -> Iterator[float]:
        """Yield, for each trial, the changed films until the alarm, or infinity if it came too late."""
        for _ in range(self._trials):
            order = self._shuffled(len(self.source.films))[:_FEWEST_FILMS]
            charts = [Chart(signal) for signal in _PICTURE_SIGNALS]
            for film in order[:-_WITHIN_FILMS]:
                self._add(charts, film)
            if any(chart.alarm for chart in charts):  # A false alarm is no catch.
                yield math.inf
                continue
            alarms = (self._add(charts, film, change) for film in order[-_WITHIN_FILMS:])
            yield next((count for count, alarm in enumerate(alarms, 1) if alarm), math.inf)

    def steady(self, *, runs_of: Sequence[str] | None = None) -> Iterator[list[bool]]:
        """Yield, for each trial, whether an alarm stood after each unchanged film.

        With `runs_of`, the films come in runs that share its value, as on a ward round.
        """
        for _ in range(self._trials):
            order = self._shuffled(len(self.source.films))
            if runs_of:
                order.sort(key=runs_of.__getitem__)
                runs = [order[start : start + _RUN_FILMS] for start in range(0, len(order), _RUN_FILMS)]
                order = [film for run in self._shuffled(len(runs)) for film in runs[run]]
            charts = [Chart(signal) for signal in _PICTURE_SIGNALS]
            yield [self._add(charts, film) for film in order][BASELINE_FILMS:]

    def steady_scores(self, pipeline: Pipeline, films: int) -> Iterator[list[bool]]:
        """Do as `steady` does for the model's signals, on a sample of the films that is assessed once."""
        self._random = np.random.default_rng(0)  # The sample must not depend on which rows came before.
        sample = self._shuffled(len(self.source.films))[:films]
        urgencies = [_urgency(pipeline, self.source.films[film]) for film in sample]
        for _ in range(self._trials):
            charts = {signal: Chart(signal) for signal in _MODEL_SIGNALS}
            alarms = []
            for place in self._shuffled(len(sample)):
                for signal, values in signals_of([], urgencies[place]).items():
                    if signal in charts:
                        charts[signal].add(values, self.source.views[sample[place]])
                alarms.append(any(chart.alarm for chart in charts.values()))
            yield alarms[BASELINE_FILMS:]

    def _add(self, charts: list[Chart], film: int, change: Callable[[Grey], Grey] | None = None) -> bool:
        for chart in charts:
            chart.add(self._statistics(film, change), self.source.views[film])
        return any(chart.alarm for chart in charts)

    def _measure(self, film: int, change: Callable[[Grey], Grey] | None) -> list[float]:
        pixels = self.source.films[film]
        return picture_statistics(change(pixels) if change else pixels)

    def _shuffled(self, count: int) -> list[int]:
        return list(self._random.permutation(count).tolist())


def _urgency(pipeline: Pipeline, pixels: Grey) -> float | None:
    try:
        return pipeline.assess(Film(pixels)).urgency
    except FilmError:
        return None


def _detection_rows(replays: Sequence[Replay]) -> Rows:
    for name, change in (CHANGES | SLIGHT_CHANGES).items():
        delays = np.array([delay for replay in replays for delay in replay.delays(change)])
        caught = np.isfinite(delays)
        median = np.median(delays)
        yield (
            name,
            f"{caught.sum()} of {len(delays)}",
            f"{median:.0f}" if np.isfinite(median) else f"over {_WITHIN_FILMS}",
            verdict(float(caught.mean()) >= 0.95) if name in CHANGES else "",
        )


def _false_alarm_row(name: str, trials: Iterable[list[bool]], *, has_target: bool = True) -> Sequence[str]:
    films = 0
    alarms = 0
    for trial in trials:
        films += len(trial)
        alarms += int(np.count_nonzero(np.diff([0, *trial]) > 0))
    rate = 10_000 * alarms / films
    return name, f"{alarms} in {films:,}", f"{rate:.2f}", verdict(rate < 1) if has_target else ""


def _false_alarm_rows(replays: Sequence[Replay], assess: int) -> Rows:
    yield _false_alarm_row("Pictures, shuffled", (trial for replay in replays for trial in replay.steady()))
    for name, column in (("view", "views"), ("diagnosis", "labels")):
        trials = (
            trial for replay in replays for trial in replay.steady(runs_of=getattr(replay.source, column))
        )
        yield _false_alarm_row(f"Pictures, in runs of {_RUN_FILMS} of one {name}", trials, has_target=False)
    if assess > BASELINE_FILMS:
        pipeline = Pipeline(find_bundles())
        trials = (trial for replay in replays for trial in replay.steady_scores(pipeline, assess))
        yield _false_alarm_row("Scores and refusals, shuffled", trials)


def main(
    catalog: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The list of films.")],
    split: Annotated[list[str] | None, typer.Option(help="Keep to this split. Repeat it for more.")] = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials for each source and row.")] = 20,
    assess: Annotated[int, typer.Option(help="Films of each source that the model assesses.")] = 0,
) -> None:
    """Print how soon each change is caught, and how often steady films raise an alarm."""
    replays = [Replay(source, trials=trials) for source in read_sources(catalog, split or [])]
    if not replays:
        raise typer.BadParameter(f"No source has the {_FEWEST_FILMS} films that a trial needs.")
    heading = ("Change", f"Caught within {_WITHIN_FILMS} films", "Median films", "Verdict")
    met = print_table(heading, _detection_rows(replays))
    heading = ("Steady films", "False alarms", "In 10,000 films", "Verdict")
    met &= print_table(heading, _false_alarm_rows(replays, assess))
    raise typer.Exit(not met)


if __name__ == "__main__":
    typer.run(main)
