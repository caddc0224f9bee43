"""The roll-up: new entries of the record are counted into weeks, and fed to the drift charts.

This runs apart from the intake, which so pays only for its inserts and never waits for a shared counter.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from cxr_triage.validation.monitoring.counts import Cell, Counts, cell_of, count_study
from cxr_triage.validation.monitoring.drift import Chart, Signal, signals_of
from cxr_triage.validation.monitoring.record import (
    CHILD,
    Entry,
    FilmEntry,
    charts,
    entries_of,
    pending,
    record,
    weeks,
)

_BATCH = 200
"""SQLite has one writer, so films wait while a batch is counted."""

_LOCK = int.from_bytes(b"cxr-roll")


def count_batch(engine: sa.Engine) -> bool:
    """Count the oldest pending entries, and say whether more may wait. Replicas may call this at once."""
    with engine.connect() as connection:
        if connection.scalar(sa.select(pending.c.entry_id).limit(1)) is None:
            return False
    with engine.begin() as connection:
        return _count_oldest(connection) == _BATCH


def delete_charts(engine: sa.Engine, station: str) -> bool:
    """Delete a station's drift charts, and say whether the station is known."""
    with engine.begin() as connection:
        _lock(connection)
        deleted = connection.execute(charts.delete().where(charts.c.station == station)).rowcount
        return bool(deleted or connection.scalar(sa.select(sa.exists().where(weeks.c.station == station))))


def _lock(connection: sa.Connection) -> None:
    """Keep other replicas out until the commit. On SQLite, the transaction's first write does that."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_LOCK)))


def _count_oldest(connection: sa.Connection) -> int:
    """Count the oldest pending entries, and return how many there were."""
    _lock(connection)
    oldest = sa.select(pending.c.entry_id).order_by(pending.c.entry_id).limit(_BATCH)
    taken = pending.delete().where(pending.c.entry_id.in_(oldest)).returning(pending.c.entry_id)
    batch = set(connection.scalars(taken))
    studies = set(connection.scalars(sa.select(record.c.study).where(record.c.id.in_(batch))))
    histories = entries_of(connection, studies)
    # Asked after the entries were read, so that one that was committed meanwhile is known to be pending.
    of_studies = sa.select(record.c.id).where(record.c.study.in_(studies))
    later = set(connection.scalars(sa.select(pending.c.entry_id).where(pending.c.entry_id.in_(of_studies))))

    changes: defaultdict[Cell, Counts] = defaultdict(Counter)
    new_films: dict[int, FilmEntry] = {}
    for history in histories.values():
        entries = {number: entry for number, entry in history.items() if number not in later}
        for cell, counts in count_study(entries.values()).items():
            changes[cell].update(counts)
        for cell, counts in count_study(entries[number] for number in entries if number not in batch).items():
            changes[cell].subtract(counts)
        new_films |= {number: film for number, film in _first_arrivals(entries).items() if number in batch}

    for film in _feed_charts(connection, [new_films[number] for number in sorted(new_films)]):
        changes[cell_of(film)]["under_alarm"] += 1
    for cell, counts in changes.items():
        _add_counts(connection, cell, counts)
    return len(batch)


def _first_arrivals(entries: Mapping[int, Entry]) -> dict[int, FilmEntry]:
    """Return the first entry of each film. Priors are left out, since they show how a station once was."""
    first: dict[str, tuple[int, FilmEntry]] = {}
    for number, entry in entries.items():
        if isinstance(entry, FilmEntry) and not entry.prior:
            first.setdefault(entry.film, (number, entry))
    return dict(first.values())


def _add_counts(connection: sa.Connection, cell: Cell, change: Counts) -> None:
    is_cell = [weeks.c[name] == value for name, value in cell._asdict().items()]
    stored = connection.scalar(weeks.delete().where(*is_cell).returning(weeks.c.counts))
    counts = Counter(stored) + change  # The sum drops the counts that have fallen to zero.
    if counts:
        connection.execute(weeks.insert(), cell._asdict() | {"counts": counts})


@dataclass
class _StoredChart:
    chart: Chart
    model: str
    alarm_since: datetime | None = None


def _feed_charts(connection: sa.Connection, films: Sequence[FilmEntry]) -> list[FilmEntry]:
    """Add films to their stations' charts, and return those that came while an alarm stood."""
    if not films:
        return []
    stations = _take_charts(connection, {film.station for film in films})
    under_alarm = []
    for film in films:
        station = stations[film.station]
        kind = f"{film.view}, child" if film.age_band == CHILD else film.view
        for signal, values in signals_of(film.picture, film.result.urgency).items():
            stored = station.get(signal)
            # Another model scores on another scale, so its scores need a baseline of their own.
            if stored is None or (signal is Signal.SCORES and stored.model != film.result.model):
                stored = station[signal] = _StoredChart(Chart(signal), film.result.model)
            stored.chart.add(values, kind)
            stored.alarm_since = (stored.alarm_since or film.at) if stored.chart.alarm else None
        if any(stored.chart.alarm for stored in station.values()):
            under_alarm.append(film)
    rows = [
        {
            "station": name,
            "signal": signal,
            "model": stored.model,
            "baseline_films": stored.chart.baseline_films,
            "level": stored.chart.level,
            "alarm_since": stored.alarm_since,
            "state": stored.chart.to_json(),
        }
        for name, station in stations.items()
        for signal, stored in station.items()
    ]
    connection.execute(charts.insert(), rows)
    return under_alarm


def _take_charts(connection: sa.Connection, names: Iterable[str]) -> dict[str, dict[Signal, _StoredChart]]:
    """Delete and return some stations' charts, which the caller then writes back."""
    stations: dict[str, dict[Signal, _StoredChart]] = {name: {} for name in names}
    for row in connection.execute(charts.delete().where(charts.c.station.in_(stations)).returning(charts)):
        signal = Signal(row.signal)
        chart = Chart.from_json(signal, row.state)
        stations[row.station][signal] = _StoredChart(chart, row.model, row.alarm_since)
    return stations
