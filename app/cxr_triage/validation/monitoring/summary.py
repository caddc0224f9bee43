"""Reading the roll-up and the drift charts. The cost depends on the weeks and stations, not on the films."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import date, timedelta

import sqlalchemy as sa
from pydantic import BaseModel, Field

from cxr_triage.validation.monitoring.counts import Cell, Counts, under, week_of
from cxr_triage.validation.monitoring.drift import Signal
from cxr_triage.validation.monitoring.figures import (
    Alarm,
    Baseline,
    Comparison,
    Drift,
    Figures,
    Model,
    Station,
    Summary,
    Week,
)
from cxr_triage.validation.monitoring.record import charts, weeks
from cxr_triage.worklist.tables import now

type Cells = Mapping[Cell, Mapping[str, int]]

PRINTABLE = r"^[^\x00-\x1f]*$"

_FIRST_WEEKS = timedelta(weeks=4)


class Selection(BaseModel):
    """The part of the record to show."""

    weeks: int = Field(default=26, ge=1, le=520, description="How many weeks to cover.", examples=[26])
    until: date | None = Field(
        default=None,
        ge=date(2000, 1, 1),
        le=date(2999, 12, 31),
        description="A day in the last of them. By default, today.",
        examples=["2030-03-31"],
    )
    station: str | None = Field(
        default=None, max_length=200, pattern=PRINTABLE, description="Only this station.", examples=["XR1"]
    )
    model: str | None = Field(
        default=None,
        max_length=200,
        pattern=PRINTABLE,
        description="Only this model, by its name and version.",
        examples=["ssl-transfer 1.0"],
    )

    @property
    def last_week(self) -> date:
        """The Monday of the last week."""
        return week_of(self.until or now().date())

    @property
    def first_week(self) -> date:
        """The Monday of the first week."""
        return self.last_week - timedelta(weeks=self.weeks - 1)


def read_cells(connection: sa.Connection, selection: Selection) -> Cells:
    """Return the selected rows of the roll-up, the oldest first."""
    conditions = [weeks.c.week.between(selection.first_week, selection.last_week), _of_station(selection)]
    if selection.model is not None:
        conditions.append(weeks.c.model == selection.model)
    return _cells(connection, *conditions)


def read_summary(connection: sa.Connection, selection: Selection) -> Summary:
    """Return the figures of a selection, by week, station and model."""
    cells = read_cells(connection, selection)
    baseline_cells = _baseline_cells(connection, selection)
    by_model = add_up(cells, lambda cell: (cell.model, cell in baseline_cells))
    total = _sum(by_model.values())
    drift = read_drift(connection)
    stations = [
        Station.of(counts, station=name, makers=sorted(under(counts, "maker")), drift=drift.get(name, []))
        for name, counts in add_up(cells, lambda cell: cell.station).items()
    ]
    return Summary(
        first_week=selection.first_week,
        last_week=selection.last_week,
        alarms=alarms_of(drift),
        total=Figures.of(total),
        live=Figures.of(_sum(counts for (_, in_baseline), counts in by_model.items() if not in_baseline)),
        baseline=_baseline(baseline_cells),
        weeks=_weeks(cells, selection.last_week),
        stations=sorted(stations, key=lambda station: (-station.films, station.station)),
        models=[
            Model.of(_sum(counts for (model, _), counts in by_model.items() if model == name), model=name)
            for name in dict.fromkeys(model for model, _ in by_model)
        ],
        candidates=[
            Comparison.of(name, under(total, "candidate", name)) for name in under(total, "compared")
        ],
    )


def read_drift(connection: sa.Connection, *, alarms_only: bool = False) -> dict[str, list[Drift]]:
    """Return where each station's signals stand now."""
    query = sa.select(charts.c.station, *(charts.c[name] for name in Drift.model_fields))
    if alarms_only:
        query = query.where(charts.c.alarm_since.is_not(None))
    stations = defaultdict(list)
    for row in connection.execute(query.order_by(charts.c.signal)).mappings():
        stations[row["station"]].append(Drift.model_validate(dict(row)))
    return stations


def alarms_of(drift: Mapping[str, list[Drift]]) -> list[Alarm]:
    """Return one alarm for each station that has any, the oldest first."""
    alarms = []
    for station, signals in drift.items():
        raised = {chart.signal: chart.alarm_since for chart in signals if chart.alarm_since}
        if raised:
            changes = "; ".join(signal.words for signal in Signal if signal in raised)
            message = f"Films from {station} have changed ({changes}), so their priorities may be less sound."
            since = min(raised.values())
            alarms.append(Alarm(station=station, signals=list(raised), since=since, message=message))
    return sorted(alarms, key=lambda alarm: (alarm.since, alarm.station))


def add_up[Group: Hashable](cells: Cells, group_of: Callable[[Cell], Group]) -> dict[Group, Counts]:
    """Sum the counts of the cells of each group."""
    groups = defaultdict(list)
    for cell, counts in cells.items():
        groups[group_of(cell)].append(counts)
    return {group: _sum(members) for group, members in groups.items()}


def _sum(members: Iterable[Mapping[str, int]]) -> Counts:
    total: defaultdict[str, int] = defaultdict(int)  # This is quicker than `Counter.update`.
    for counts in members:
        for name, count in counts.items():
            total[name] += count
    return Counter(total)


def _of_station(selection: Selection) -> sa.ColumnElement[bool]:
    return sa.true() if selection.station is None else weeks.c.station == selection.station


def _cells(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> Cells:
    query = weeks.select().where(*conditions).order_by(weeks.c.week, weeks.c.station, weeks.c.model)
    return {Cell(*row[:-1]): row.counts for row in connection.execute(query)}


def _baseline_cells(connection: sa.Connection, selection: Selection) -> Cells:
    if in_shadow := _cells(connection, weeks.c.shadow, _of_station(selection)):
        return in_shadow
    start = connection.scalar(sa.select(sa.func.min(weeks.c.week)).where(_of_station(selection)))
    return _cells(connection, weeks.c.week < start + _FIRST_WEEKS, _of_station(selection)) if start else {}


def _baseline(cells: Cells) -> Baseline | None:
    if not cells:
        return None
    first = min(cells)
    source = "shadow" if first.shadow else "first_weeks"
    return Baseline.of(_sum(cells.values()), source=source, first_week=first.week, last_week=max(cells).week)


def _weeks(cells: Cells, last_week: date) -> list[Week]:
    """Return every week from the first with films, since a week without any is worth seeing."""
    if not cells:
        return []
    counts = add_up(cells, lambda cell: cell.week)
    in_shadow = {cell.week for cell in cells if cell.shadow}
    models = defaultdict(set)
    for cell in cells:
        models[cell.week].add(cell.model)
    first_week = min(counts)
    last_week = max(min(last_week, week_of(now().date())), *counts)
    mondays = [first_week + timedelta(days) for days in range(0, (last_week - first_week).days + 1, 7)]
    return [
        Week.of(counts.get(week, Counter()), week=week, shadow=week in in_shadow, models=sorted(models[week]))
        for week in mondays
    ]
