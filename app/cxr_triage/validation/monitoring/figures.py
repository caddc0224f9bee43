"""The figures of `/v1/monitoring`, worked out from the roll-up's counts. docs/monitoring.md defines them."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Literal, Self

from pydantic import BaseModel, Field

from cxr_triage.triage.priority import Priority
from cxr_triage.validation.monitoring.counts import Counts, key, under, wait_quantile
from cxr_triage.validation.monitoring.drift import Signal
from cxr_triage.validation.statistics import share


class Share(BaseModel):
    """A count out of a total, with its 95% interval."""

    count: int = Field(description="How many of `total`.")
    total: int = Field(description="The films or studies that could have been counted.")
    value: float | None = Field(description="From 0 to 1, or null if `total` is 0.")
    low: float | None = Field(description="The lower end of the 95% interval.")
    high: float | None = Field(description="The upper end of the 95% interval.")

    @classmethod
    def of(cls, count: int, total: int) -> Self:
        """Work out the share and its interval."""
        if not total:
            return cls(count=0, total=0, value=None, low=None, high=None)
        estimate = share(count, total)
        return cls(count=count, total=total, value=estimate.value, low=estimate.low, high=estimate.high)


class TimeToRead(BaseModel):
    """How long the studies of one priority waited."""

    studies: int = Field(description="The studies that have been read.")
    median_seconds: int = Field(description="Half of them were read within this time.")
    p90_seconds: int = Field(description="Nine in ten were read within this time.")

    @classmethod
    def of(cls, bins: Mapping[str, int]) -> Self:
        """Work out the quantiles from the counts of binned waits."""
        return cls(
            studies=sum(bins.values()),
            median_seconds=round(wait_quantile(bins, 0.5)),
            p90_seconds=round(wait_quantile(bins, 0.9)),
        )


class Errors(BaseModel):
    """A model's errors, among the studies for which a reader agreed or said what was there."""

    missed: Share = Field(description="Abnormal studies with a finding that the model did not show.")
    missed_and_routine: Share = Field(description="Those that the model also left routine.")
    missed_findings: dict[str, Share] = Field(description="By finding, of the studies that had it.")
    normal_flagged: Share = Field(description="Normal studies that the model did not leave routine.")

    @classmethod
    def of(cls, counts: Counts) -> Self:
        """Work out the errors from one model's counts against the verdicts."""
        return cls(
            missed=Share.of(counts["with_miss"], counts["abnormal"]),
            missed_and_routine=Share.of(counts["routine_with_miss"], counts["abnormal"]),
            missed_findings={
                name: Share.of(counts[key("missed", name)], studies)
                for name, studies in sorted(under(counts, "there").items())
            },
            normal_flagged=Share.of(counts["normal_flagged"], counts["normal"]),
        )


class Figures(BaseModel):
    """The figures of some films, and of their studies' readings."""

    films: int = Field(description="Every film that came, counted once.")
    excluded: int = Field(description="Those known to be no frontal chest film, such as lateral views.")
    priorities: dict[Priority, int] = Field(description="The other films, by the model's own priority.")
    flagged: Share = Field(description="The assessed films that are stat or urgent.")
    refused: Share = Field(description="The films that were not excluded, but could not be assessed.")
    refusals: dict[str, int] = Field(description="Excluded and refused films, by the cause's code.")
    under_alarm: int = Field(description="The films that came while their station had a drift alarm.")
    readings: int = Field(description="The studies that have been read.")
    agreement: Share = Field(description="Of the assessed studies on which a reader gave an opinion.")
    disagreed_routine: int = Field(description="Routine studies with which a reader disagreed.")
    errors: Errors = Field(description="Where the model was wrong, by the readers' verdicts.")
    time_to_read: dict[Priority, TimeToRead] = Field(description="By the study's priority on the worklist.")

    @classmethod
    def of(cls, counts: Counts, **fields: object) -> Self:
        """Work out the figures. `fields` are those of a subclass."""
        priorities = {priority: counts[key("priority", priority)] for priority in Priority}
        flagged = priorities[Priority.STAT] + priorities[Priority.URGENT]
        waits = under(counts, "wait")
        return cls(
            films=counts["films"],
            excluded=counts["excluded"],
            priorities=priorities,
            flagged=Share.of(flagged, flagged + priorities[Priority.ROUTINE]),
            refused=Share.of(priorities[Priority.NOT_ASSESSED], sum(priorities.values())),
            refusals=dict(under(counts, "refusal").most_common()),
            under_alarm=counts["under_alarm"],
            readings=counts["readings"],
            agreement=Share.of(counts["agreed"], counts["agreed"] + counts["disagreed"]),
            disagreed_routine=counts["disagreed_routine"],
            errors=Errors.of(under(counts, "verdict")),
            time_to_read={
                priority: TimeToRead.of(bins) for priority in Priority if (bins := under(waits, priority))
            },
            **fields,
        )


class Week(Figures):
    """The figures of one week."""

    week: date = Field(description="Its Monday, in UTC.")
    shadow: bool = Field(description="Some of its films came in shadow mode.")
    models: list[str] = Field(description="The models that assessed its films.")


class Drift(BaseModel):
    """Where one signal of a station stands against its baseline."""

    signal: Signal = Field(description="What is watched.")
    baseline_films: int = Field(description="No alarm is raised until the baseline holds 500 films.")
    level: float = Field(description="How far the recent films are from the baseline. An alarm starts at 1.")
    alarm_since: datetime | None = Field(description="The hour in which the alarm began, if one stands.")


class Station(Figures):
    """The figures of one station."""

    station: str = Field(description="The film's Station Name.")
    makers: list[str] = Field(description="The manufacturers that its films name.")
    drift: list[Drift] = Field(description="As it is now, whichever weeks were asked for.")


class Model(Figures):
    """The figures of one version of a model."""

    model: str = Field(description="Its name and version.")


class Baseline(Figures):
    """The figures to compare with: those of shadow mode or, without any, of the site's first four weeks."""

    source: Literal["shadow", "first_weeks"] = Field(description="Which of the two it is.")
    first_week: date = Field(description="The Monday of its first week.")
    last_week: date = Field(description="The Monday of its last week.")


class Comparison(BaseModel):
    """A candidate model against the live one, on the films that both assessed."""

    model: str = Field(description="The candidate's name and version.")
    films: int = Field(description="The films that both assessed.")
    same_priority: Share = Field(description="Those to which both gave the same priority.")
    priorities: dict[Priority, dict[Priority, int]] = Field(
        description="The films by the live model's priority, and then by the candidate's."
    )
    live: Errors = Field(description="The live model's errors on those films' studies.")
    candidate: Errors = Field(description="The candidate's errors on the same studies.")

    @classmethod
    def of(cls, model: str, counts: Counts) -> Self:
        """Compare from the counts that are kept for one candidate."""
        priorities: dict[Priority, dict[Priority, int]] = {
            live: {own: counts[key("pair", live, own)] for own in Priority}
            for live in Priority
            if live is not Priority.NOT_ASSESSED
        }
        films = sum(sum(row.values()) for row in priorities.values())
        return cls(
            model=model,
            films=films,
            same_priority=Share.of(sum(row[live] for live, row in priorities.items()), films),
            priorities=priorities,
            live=Errors.of(under(counts, "live")),
            candidate=Errors.of(under(counts, "own")),
        )


class Alarm(BaseModel):
    """A station whose films have moved away from its baseline."""

    station: str = Field(description="The film's Station Name.")
    signals: list[Signal] = Field(description="What has changed.")
    since: datetime = Field(description="The hour in which the alarm began.")
    message: str = Field(description="One sentence for a banner.")


class Alarms(BaseModel):
    """The drift alarms that stand now."""

    alarms: list[Alarm] = Field(description="One for each station, the oldest first.")


class Summary(Alarms):
    """All that the monitoring page shows."""

    first_week: date = Field(description="The Monday of the first week that is covered.")
    last_week: date = Field(description="The Monday of the last.")
    total: Figures = Field(description="Of all those weeks.")
    live: Figures = Field(description="Of those weeks, without the films of the baseline.")
    baseline: Baseline | None = Field(description="Of the same stations, with any model and in any week.")
    weeks: list[Week] = Field(description="The oldest first, from the first that had films.")
    stations: list[Station] = Field(description="The busiest first.")
    models: list[Model] = Field(description="In the order in which they were first used.")
    candidates: list[Comparison] = Field(description="Each candidate model that ran in those weeks.")
