"""Weekly plots, laid out here and drawn as inline SVG by the `weekly` macro of templates/figures.html."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise

from cxr_triage.validation.monitoring.figures import Share, Week

WIDTH = 440
HEIGHT = 200
_LEFT = 48
_RIGHT = WIDTH - 12
_TOP = 10
_BOTTOM = HEIGHT - 24

_MOST_DATES = 5
_MOST_DOTS = 60
_WAIT_TICKS = {
    60: "1 min",
    300: "5 min",
    900: "15 min",
    3600: "1 h",
    4 * 3600: "4 h",
    12 * 3600: "12 h",
    2 * 86400: "2 d",
    7 * 86400: "7 d",
    30 * 86400: "30 d",
}

type Point = tuple[float, float]


@dataclass(frozen=True)
class Mark:
    """One SVG shape. `style` is its class, and `title` appears under the pointer."""

    shape: str
    style: str
    attributes: Mapping[str, object]
    title: str = ""
    text: str = ""


@dataclass
class WeeklyPlot:
    """A plot with a column for each week. Weeks in shadow mode are shaded, and a new model is marked."""

    caption: str
    weeks: Sequence[Week]
    ticks: Mapping[float, str]
    """The values of the grid lines, from bottom to top, and their labels."""
    scale: Callable[[float], float] = float
    marks: list[Mark] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    """The name of each series, by its class."""

    def __post_init__(self) -> None:
        self._column = (_RIGHT - _LEFT) / len(self.weeks)
        self.marks += self._frame()

    def add_bars(
        self, stacks: Mapping[tuple[str, str], Sequence[float]], show: Callable[[float], str]
    ) -> None:
        """Stack each series on those before it. Its key is its class and its name."""
        floors = [0.0] * len(self.weeks)
        width = min(0.78 * self._column, 28)
        for (style, name), values in stacks.items():
            if any(values):
                self.legend[style] = name
            for place, value in enumerate(values):
                if not value:
                    continue
                top = self._y(floors[place] + value)
                box = {
                    "x": round(self._x(place) - width / 2, 1),
                    "y": top,
                    "width": round(width, 1),
                    "height": round(self._y(floors[place]) - top, 1),
                }
                self.marks.append(Mark("rect", f"bar {style}", box, self._title(place, name, show(value))))
                floors[place] += value

    def add_line(
        self, style: str, name: str, values: Sequence[float | None], show: Callable[[float], str]
    ) -> None:
        """Join the values of neighbouring weeks. A week without a value leaves a gap."""
        known = {place: value for place, value in enumerate(values) if value is not None}
        if known:
            self.legend[style] = name
        for run in _runs(list(known)):
            points = [(self._x(place), self._y(known[place])) for place in run]
            self.marks.append(Mark("polyline", f"line {style}", {"points": _path(points)}))
            radius = 2.5 if len(self.weeks) <= _MOST_DOTS or len(run) == 1 else 1
            for place, (x, y) in zip(run, points, strict=True):
                title = self._title(place, name, show(known[place]))
                self.marks.append(Mark("circle", f"dot {style}", {"cx": x, "cy": y, "r": radius}, title))

    def add_intervals(self, style: str, shares: Sequence[Share]) -> None:
        """Draw each week's 95% interval."""
        for place, share in enumerate(shares):
            if share.low is not None and share.high is not None:
                x = self._x(place)
                ends = {"x1": x, "x2": x, "y1": self._y(share.low), "y2": self._y(share.high)}
                self.marks.append(Mark("line", f"interval {style}", ends))

    def add_baseline(self, value: float | None) -> None:
        """Draw the baseline's value across all weeks."""
        if value is not None:
            self.legend["baseline"] = "Baseline"
            self.marks.append(self._across("baseline", value))

    def _frame(self) -> Iterator[Mark]:
        for run in _runs([place for place, week in enumerate(self.weeks) if week.shadow]):
            left = round(_LEFT + run[0] * self._column, 1)
            box = {"x": left, "y": _TOP, "width": round(len(run) * self._column, 1), "height": _BOTTOM - _TOP}
            yield Mark("rect", "shadow", box, "Shadow mode")
        for value, label in self.ticks.items():
            yield self._across("rule", value)
            yield Mark("text", "tick", {"x": _LEFT - 6, "y": self._y(value) + 4}, text=label)
        for place in range(0, len(self.weeks), math.ceil(len(self.weeks) / _MOST_DATES)):
            monday = self.weeks[place].week
            label = f"{monday:%b %Y}" if len(self.weeks) > 52 else f"{monday.day} {monday:%b}"
            yield Mark("text", "date", {"x": self._x(place), "y": HEIGHT - 6}, text=label)
        used = [(place, set(week.models)) for place, week in enumerate(self.weeks) if week.models]
        for (_, before), (place, after) in pairwise(used):
            if new := sorted(after - before):
                x = round(_LEFT + place * self._column, 1)
                yield Mark("line", "change", {"x1": x, "x2": x, "y1": 0, "y2": _BOTTOM}, ", ".join(new))

    def _across(self, style: str, value: float) -> Mark:
        y = self._y(value)
        return Mark("line", style, {"x1": _LEFT, "x2": _RIGHT, "y1": y, "y2": y})

    def _x(self, place: int) -> float:
        return round(_LEFT + (place + 0.5) * self._column, 1)

    def _y(self, value: float) -> float:
        least = min(self.ticks)
        most = max(self.ticks)
        above = self.scale(min(max(value, least), most)) - self.scale(least)
        return round(_BOTTOM - (_BOTTOM - _TOP) * above / (self.scale(most) - self.scale(least)), 1)

    def _title(self, place: int, name: str, value: str) -> str:
        return f"Week of {self.weeks[place].week}. {name}: {value}"


def count_ticks(most: float) -> dict[float, str]:
    """Return round numbers from 0 to at least `most`."""
    size = 10 ** max(math.floor(math.log10(max(most, 1) / 4)), 0)
    step = next(size * factor for factor in (1, 2, 5, 10, 20) if size * factor * 5 >= most)
    return {tick: f"{tick:,}" for tick in range(0, max(math.ceil(most / step), 1) * step + 1, step)}


def share_ticks(most: float) -> dict[float, str]:
    """Return round percentages from 0 to at least `most`."""
    return {tick / 100: f"{label}%" for tick, label in count_ticks(100 * most).items()}


def wait_ticks(seconds: Sequence[float]) -> dict[float, str]:
    """Return round times around `seconds`, for a logarithmic axis."""
    ticks = list(_WAIT_TICKS)
    least = max((tick for tick in ticks[:-1] if tick <= min(seconds, default=0)), default=ticks[0])
    most = min((tick for tick in ticks if tick > max([least, *seconds])), default=ticks[-1])
    return {tick: label for tick, label in _WAIT_TICKS.items() if least <= tick <= most}


def _runs(places: Sequence[int]) -> Iterator[list[int]]:
    """Split rising numbers wherever one is skipped."""
    for _, run in groupby(enumerate(places), lambda pair: pair[1] - pair[0]):
        yield [place for _, place in run]


def _path(points: Sequence[Point]) -> str:
    return " ".join(f"{x},{y}" for x, y in points)
