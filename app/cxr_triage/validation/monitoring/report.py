"""The figures for people: the body of the monitoring page, the same as one HTML file, and CSV."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta

from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_words
from cxr_triage.validation.monitoring.counts import Cell, under
from cxr_triage.validation.monitoring.drift import BASELINE_FILMS, Signal
from cxr_triage.validation.monitoring.figures import (
    Comparison,
    Errors,
    Figures,
    Share,
    Station,
    Summary,
    TimeToRead,
)
from cxr_triage.validation.monitoring.plots import (
    HEIGHT,
    WIDTH,
    WeeklyPlot,
    count_ticks,
    share_ticks,
    wait_ticks,
)
from cxr_triage.validation.monitoring.summary import Cells, Selection
from cxr_triage.validation.reporting.html import render
from cxr_triage.validation.reporting.tables import Table, write_csv
from cxr_triage.worklist.tables import now

_NONE = "–"
_MOST_STATIONS = 100
_NAMES = {priority: priority.replace("_", " ").capitalize() for priority in Priority}


def as_fragment(summary: Summary, selection: Selection) -> str:
    """Return the HTML that the monitoring page shows. It has no styles or scripts of its own."""
    return render("monitoring/templates/figures.html", **_context(summary, selection), on_page=True)


def as_report(summary: Summary, selection: Selection) -> str:
    """Return one HTML file that needs no other."""
    context = _context(summary, selection)
    return render("monitoring/templates/report.html", **context, on_page=False, written=now().date())


def stylesheet() -> str:
    """Return the styles that the page and the report share."""
    return render("monitoring/templates/figures.css")


def as_csv(cells: Cells) -> str:
    """Return one row for each week, station, model and mode, with counts that can be summed.

    It starts with a byte order mark, without which Excel misreads a station's accents.
    """
    findings = sorted({name for counts in cells.values() for name in under(counts, "verdict", "there")})
    causes = sorted({code for counts in cells.values() for code in under(counts, "refusal")})
    header = [*Cell._fields, *_csv_columns(Figures.of(Counter()), findings, causes)]
    rows = (
        [*cell, *_csv_columns(Figures.of(Counter(counts)), findings, causes).values()]
        for cell, counts in cells.items()
    )
    file = io.StringIO(newline="")
    write_csv(file, header, rows)
    return "\N{BYTE ORDER MARK}" + file.getvalue()


def _csv_columns(figures: Figures, findings: Sequence[str], causes: Sequence[str]) -> dict[str, int | None]:
    errors = figures.errors
    columns: dict[str, int | None] = {
        "films": figures.films,
        **{str(priority): films for priority, films in figures.priorities.items()},
        "excluded": figures.excluded,
        "under_alarm": figures.under_alarm,
        "readings": figures.readings,
        "agreed": figures.agreement.count,
        "disagreed": figures.agreement.total - figures.agreement.count,
        "disagreed_routine": figures.disagreed_routine,
        "abnormal": errors.missed.total,
        "missed": errors.missed.count,
        "missed_and_routine": errors.missed_and_routine.count,
        "normal": errors.normal_flagged.total,
        "normal_flagged": errors.normal_flagged.count,
    }
    for priority in Priority:
        wait = figures.time_to_read.get(priority)
        columns[f"{priority}_read"] = wait.studies if wait else 0
        columns[f"{priority}_median_seconds"] = wait.median_seconds if wait else None
        columns[f"{priority}_p90_seconds"] = wait.p90_seconds if wait else None
    for name in findings:
        missed = errors.missed_findings.get(name)
        columns[f"finding_{name}"] = missed.total if missed else 0
        columns[f"finding_{name}_missed"] = missed.count if missed else 0
    return columns | {f"refusal_{code}": figures.refusals.get(code, 0) for code in causes}


def _context(summary: Summary, selection: Selection) -> dict[str, object]:
    has_films = bool(summary.weeks)
    return {
        "summary": summary,
        "scope": _scope(summary, selection),
        "headlines": list(_headlines(summary.total)),
        "plots": list(_plots(summary)) if has_films else [],
        "plot_size": f"0 0 {WIDTH} {HEIGHT}",
        "tables": list(_tables(summary)) if has_films else [],
        "weekly_table": _breakdown("Each week", "Week of", {str(week.week): week for week in summary.weeks}),
        "day": _day,
    }


def _scope(summary: Summary, selection: Selection) -> str:
    station = "all stations" if selection.station is None else f"station {selection.station}"
    model = "all models" if selection.model is None else selection.model
    return f"{_period(summary.first_week, summary.last_week)}, {station}, {model}."


def _headlines(total: Figures) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the value and a remark of each figure that leads the page."""
    missed = total.errors.missed_and_routine
    stat = total.time_to_read.get(Priority.STAT)
    routine = total.time_to_read.get(Priority.ROUTINE)
    yield "Films", f"{total.films:,}", f"{total.readings:,} studies read"
    yield "Stat or urgent", _percent(total.flagged.value), f"of {total.flagged.total:,} assessed films"
    yield "Refused", _percent(total.refused.value), f"{total.refused.count:,} films"
    yield "Readers agreed", _percent(total.agreement.value), f"of {total.agreement.total:,} opinions"
    yield "Missed and left routine", f"{missed.count:,}", f"of {missed.total:,} abnormal studies"
    against = f"median; routine {_duration(routine.median_seconds)}" if routine else "median"
    yield "Time to read stat", _duration(stat.median_seconds) if stat else _NONE, against


def _plots(summary: Summary) -> Iterator[WeeklyPlot]:
    weeks = summary.weeks
    films = {(str(p), _NAMES[p]): [week.priorities[p] for week in weeks] for p in Priority}

    volume = WeeklyPlot("Films", weeks, count_ticks(max(week.films for week in weeks)))
    volume.add_bars(films | {("excluded", "Excluded"): [week.excluded for week in weeks]}, "{:,}".format)
    yield volume

    mix = WeeklyPlot("Mix of priorities", weeks, share_ticks(1))
    totals = [max(week.refused.total, 1) for week in weeks]
    shares = {
        series: [count / total for count, total in zip(counts, totals, strict=True)]
        for series, counts in films.items()
    }
    mix.add_bars(shares, _percent)
    yield mix

    yield _share_plot("Refused films", "not_assessed", summary, lambda figures: figures.refused)
    yield _share_plot("Agreement", "plain", summary, lambda figures: figures.agreement)

    errors = [week.errors for week in weeks]
    missed = WeeklyPlot(
        "Studies with a missed finding", weeks, count_ticks(max(error.missed.count for error in errors))
    )
    routine = [error.missed_and_routine.count for error in errors]
    flagged = [error.missed.count - error.missed_and_routine.count for error in errors]
    missed.add_bars({("stat", "Left routine"): routine, ("plain", "Flagged anyway"): flagged}, "{:,}".format)
    yield missed

    medians = [wait.median_seconds for week in weeks for wait in week.time_to_read.values()]
    waits = WeeklyPlot("Median time to read", weeks, wait_ticks(medians), scale=math.log)
    for priority in Priority:
        times = [week.time_to_read.get(priority) for week in weeks]
        seconds = [time.median_seconds if time else None for time in times]
        waits.add_line(priority, _NAMES[priority], seconds, _duration)
    yield waits


def _share_plot(caption: str, style: str, summary: Summary, pick: Callable[[Figures], Share]) -> WeeklyPlot:
    shares = [pick(week) for week in summary.weeks]
    baseline = pick(summary.baseline).value if summary.baseline else None
    values = [value for value in (baseline, *(share.value for share in shares)) if value is not None]
    ticks = share_ticks(min(max(0.05, 1.25 * max(values, default=0)), 1))
    # A share that stays high is drawn from a half, so that a fall can be seen.
    if min(values, default=0) > 0.6:
        ticks = {0.5 + tick: f"{0.5 + tick:.0%}" for tick in share_ticks(0.5)}
    plot = WeeklyPlot(caption, summary.weeks, ticks)
    plot.add_intervals(style, shares)
    plot.add_line(style, "Share, with its 95% interval", [share.value for share in shares], _percent)
    plot.add_baseline(baseline)
    return plot


def _tables(summary: Summary) -> Iterator[Table]:
    yield _against_baseline(summary)
    stations = summary.stations[:_MOST_STATIONS]
    yield _drift_table(stations)
    yield _breakdown(
        "By station",
        "Station",
        {station.station: station for station in stations},
        note=f"These are the {_MOST_STATIONS} busiest." if len(stations) < len(summary.stations) else "",
    )
    yield _breakdown("By model version", "Model", {model.model: model for model in summary.models})
    for comparison in summary.candidates:
        yield from _candidate_tables(comparison)
    if refusals := summary.total.refusals:
        rows = [[code, f"{films:,}"] for code, films in refusals.items()]
        yield Table("Refused and excluded films", ["Cause", "Films"], rows)


def _against_baseline(summary: Summary) -> Table:
    columns: dict[str, Figures] = {"These weeks": summary.total}
    note = "Brackets hold 95% intervals. Errors count only where a reader agreed, or said what was there."
    if baseline := summary.baseline:
        source = "shadow mode" if baseline.source == "shadow" else "the first four weeks"
        columns = {"Baseline": baseline, "These weeks, without the baseline": summary.live}
        note = f"The baseline is {source}: {_period(baseline.first_week, baseline.last_week)}. {note}"
    figures = columns.values()
    rows = [
        ["Films", *(f"{column.films:,}" for column in figures)],
        ["Stat or urgent", *(_with_interval(column.flagged) for column in figures)],
        ["Refused", *(_with_interval(column.refused) for column in figures)],
        ["Readers agreed", *(_with_interval(column.agreement) for column in figures)],
        ["Routine studies that a reader disputed", *(f"{column.disagreed_routine:,}" for column in figures)],
        *_error_rows([column.errors for column in figures]),
        *(
            [f"Time to read: {name.lower()}", *(_waits(column.time_to_read.get(p)) for column in figures)]
            for p, name in _NAMES.items()
        ),
    ]
    return Table("Against the baseline", ["Figure", *columns], rows, note)


def _error_rows(columns: Sequence[Errors]) -> Iterator[list[str]]:
    yield ["Abnormal studies with a missed finding", *(_with_interval(column.missed) for column in columns)]
    yield ["Missed and left routine", *(_with_interval(column.missed_and_routine) for column in columns)]
    for name in sorted({name for column in columns for name in column.missed_findings}):
        words = "something that is not looked for" if name == "other" else in_words(name)
        yield [f"Missed: {words}", *(_with_interval(column.missed_findings.get(name)) for column in columns)]
    yield ["Normal studies flagged", *(_with_interval(column.normal_flagged) for column in columns)]


def _candidate_tables(comparison: Comparison) -> Iterator[Table]:
    yield Table(
        f"Candidate {comparison.model} against the readers",
        ["Figure", "Live model", "Candidate"],
        list(_error_rows([comparison.live, comparison.candidate])),
        "Both are judged on the same studies. Readers saw only the live model's answer, which favours it.",
    )
    yield Table(
        f"Candidate {comparison.model} against the live model",
        ["Films", *(f"Candidate: {name.lower()}" for name in _NAMES.values())],
        [
            [f"Live: {_NAMES[live].lower()}", *(f"{films:,}" for films in row.values())]
            for live, row in comparison.priorities.items()
        ],
        f"They gave the same priority to {_with_interval(comparison.same_priority)} films.",
    )


def _drift_table(stations: Sequence[Station]) -> Table:
    def level(station: Station, signal: Signal) -> str:
        chart = next((chart for chart in station.drift if chart.signal is signal), None)
        films = chart.baseline_films if chart else 0
        if chart is None or films < BASELINE_FILMS:
            return f"Learning: {films} of {BASELINE_FILMS}"
        return f"{chart.level:.2f}" + (" ▲ alarm" if chart.alarm_since else "")

    return Table(
        "Drift",
        ["Station", "Maker", *(signal.words.capitalize() for signal in Signal), "Films under an alarm"],
        [
            [
                station.station,
                ", ".join(station.makers),
                *(level(station, signal) for signal in Signal),
                f"{station.under_alarm:,}",
            ]
            for station in stations
        ],
        "How far each station's latest films are from its own baseline. An alarm starts at 1.",
    )


def _breakdown(title: str, heading: str, groups: dict[str, Figures], *, note: str = "") -> Table:
    def median(figures: Figures, priority: Priority) -> str:
        wait = figures.time_to_read.get(priority)
        return _duration(wait.median_seconds) if wait else _NONE

    def mix(figures: Figures, priority: Priority) -> str:
        total = figures.refused.total
        return _percent(figures.priorities[priority] / total if total else None)

    shown = (Priority.STAT, Priority.URGENT, Priority.ROUTINE)
    header = [heading, "Films", *(_NAMES[priority] for priority in shown), "Refused", "Agreed", "Missed"]
    header += [f"To read {priority}" for priority in shown]
    rows = [
        [
            name,
            f"{figures.films:,}",
            *(mix(figures, priority) for priority in shown),
            _percent(figures.refused.value),
            _out_of(figures.agreement),
            _out_of(figures.errors.missed),
            *(median(figures, priority) for priority in shown),
        ]
        for name, figures in groups.items()
    ]
    return Table(title, header, rows, note)


def _percent(value: float | None) -> str:
    return _NONE if value is None else f"{value:.1%}"


def _out_of(share: Share) -> str:
    return f"{_percent(share.value)} of {share.total:,}" if share.total else _NONE


def _with_interval(share: Share | None) -> str:
    if share is None or share.low is None or share.high is None:
        return _NONE
    interval = f"{100 * share.low:.1f}–{100 * share.high:.1f}"
    return f"{_percent(share.value)} ({interval}), {share.count:,} of {share.total:,}"


def _waits(wait: TimeToRead | None) -> str:
    if wait is None:
        return _NONE
    return f"median {_duration(wait.median_seconds)}, 9 in 10 within {_duration(wait.p90_seconds)}"


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * 86400 else f"{seconds / 86400:.1f} d"


def _period(first_week: date, last_week: date) -> str:
    return f"{_day(first_week)} to {_day(last_week + timedelta(days=6))}"


def _day(day: date) -> str:
    return f"{day.day} {day:%b %Y}"
