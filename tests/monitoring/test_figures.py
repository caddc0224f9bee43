"""From entries to figures: the counts, the roll-up and the baseline."""

import random
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import numpy as np
import pytest

from cxr_triage.validation.monitoring import rollup
from cxr_triage.validation.monitoring.counts import count_study, wait_bin, wait_quantile
from cxr_triage.validation.monitoring.monitor import Monitor
from cxr_triage.validation.monitoring.record import UnreadEntry, WithdrawalEntry, append
from cxr_triage.validation.monitoring.summary import Selection
from tests.monitoring.entries import MONDAY, candidate, film, reading, write

WEEK = timedelta(weeks=1)
HALF_YEAR = Selection(until=(MONDAY + 10 * WEEK).date())


def summary_of(engine, *entries, **selection):
    write(engine, *entries)
    return Monitor(engine).summary(HALF_YEAR.model_copy(update=selection))


def fraction(share):
    return share.count, share.total


def test_each_figure_counts_what_it_says(each_engine):
    total = summary_of(
        each_engine,
        film("right", "stat", "opacity"),
        film("right", "not_assessed", film="lateral", excluded=True),
        reading("right", priority="stat", seconds=300),
        film("missed"),
        reading("missed", False, {"opacity": False, "effusion": True}),
        film("half right", "urgent", "opacity"),
        reading("half right", False, {"opacity": True, "other": True}, priority="urgent"),
        film("false alarm", "urgent", "effusion"),
        reading("false alarm", False, {"opacity": False, "effusion": False}, priority="urgent"),
        film("disputed"),
        reading("disputed", False),
        film("reported"),
        reading("reported", None, seconds=None),
        film("refused", "not_assessed"),
        reading("refused", True, priority="not_assessed"),
        film("waiting"),
    ).total

    assert (total.films, total.excluded, total.readings) == (9, 1, 7)
    assert total.priorities == {"stat": 1, "urgent": 2, "not_assessed": 1, "routine": 4}
    assert total.refusals == {"not_chest": 2}
    assert fraction(total.flagged) == (3, 7)
    assert fraction(total.refused) == (1, 8)
    assert fraction(total.agreement) == (1, 5)
    assert total.disagreed_routine == 2
    assert fraction(total.errors.missed) == (2, 3)
    assert fraction(total.errors.missed_and_routine) == (1, 3)
    assert fraction(total.errors.normal_flagged) == (1, 1)
    missed = {name: fraction(share) for name, share in total.errors.missed_findings.items()}
    assert missed == {"effusion": (1, 1), "opacity": (0, 2), "other": (1, 1)}
    waits = {priority: wait.studies for priority, wait in total.time_to_read.items()}
    assert waits == {"stat": 1, "urgent": 2, "not_assessed": 1, "routine": 2}
    assert total.time_to_read["stat"].median_seconds == pytest.approx(300, rel=0.19)


def test_a_later_entry_takes_the_place_of_an_earlier_one(engine):
    assert summary_of(engine, film("a", "not_assessed")).total.refused.count == 1

    corrected = summary_of(engine, film("a", "urgent", "opacity", station="XR2"), reading("a", False))
    assert [(station.station, station.films) for station in corrected.stations] == [("XR2", 1)]
    assert corrected.total.refused.count == 0

    assert fraction(summary_of(engine, reading("a", True)).total.agreement) == (1, 1)
    assert summary_of(engine, UnreadEntry(study="a", at=MONDAY)).total.readings == 0

    withdrawn = summary_of(engine, reading("a"), WithdrawalEntry(study="a", film="a/1", at=MONDAY))
    assert (withdrawn.total.films, withdrawn.total.readings, withdrawn.weeks) == (0, 0, [])


@pytest.mark.parametrize(
    ("agrees", "findings", "abnormal", "normal"),
    [
        (False, {}, 0, 0),
        (False, {"opacity": False}, 0, 0),
        (False, {"opacity": False, "effusion": False}, 0, 1),
        (None, {"opacity": True}, 1, 0),
        (True, {"opacity": False}, 1, 0),
    ],
)
def test_a_study_is_normal_only_if_no_finding_is_left_open(engine, agrees, findings, abnormal, normal):
    errors = summary_of(engine, film("a", "urgent", "effusion"), reading("a", agrees, findings)).total.errors
    assert (errors.missed.total, errors.normal_flagged.total) == (abnormal, normal)


def test_agreeing_with_several_findings_confirms_none_by_name(engine):
    summary = summary_of(
        engine, film("a", "urgent", "opacity", "effusion"), reading("a"), candidate("a", "routine")
    )
    assert summary.total.errors.missed_findings == {}
    assert fraction(summary.total.errors.missed) == (0, 1)
    assert fraction(summary.candidates[0].candidate.missed_and_routine) == (1, 1)


def test_a_verdict_is_not_held_against_a_film_that_came_after_it(engine):
    later = film("a", "stat", "opacity", film="a/2")
    errors = summary_of(engine, film("a"), reading("a", False, {"opacity": True}), later).total.errors
    assert fraction(errors.missed_and_routine) == (1, 1)


def test_figures_are_split_by_week_station_and_model(engine):
    summary = summary_of(
        engine,
        film("a", at=MONDAY + WEEK - timedelta(hours=1)),
        film("b", at=MONDAY + 2 * WEEK, station="XR2", maker="Other"),
        film("c", at=MONDAY + 2 * WEEK, station="XR2", model="live 2"),
        film("too late", at=MONDAY + 11 * WEEK),
    )
    assert [week.films for week in summary.weeks] == [1, 0, 2, *[0] * 8]
    assert summary.weeks[2].models == ["live 1", "live 2"]
    assert [(s.station, s.makers, s.films) for s in summary.stations] == [
        ("XR2", ["Acme", "Other"], 2),
        ("XR1", ["Acme"], 1),
    ]
    assert [(model.model, model.films) for model in summary.models] == [("live 1", 2), ("live 2", 1)]
    assert summary_of(engine, station="XR2", model="live 1").total.films == 1


def test_shadow_mode_is_the_baseline_even_outside_the_chosen_weeks(engine):
    in_shadow = film("a", "urgent", "opacity", shadow=True)
    summary = summary_of(engine, in_shadow, film("b"), film("c", at=MONDAY + 10 * WEEK))
    assert (summary.baseline.source, summary.baseline.films, summary.live.films) == ("shadow", 1, 2)
    assert summary_of(engine, weeks=1).baseline.flagged.value == 1


def test_without_shadow_mode_the_first_four_weeks_are_the_baseline(each_engine):
    summary = summary_of(each_engine, *(film(str(week), at=MONDAY + week * WEEK) for week in range(6)))
    assert (summary.baseline.source, summary.baseline.films, summary.live.films) == ("first_weeks", 4, 2)


def test_a_candidate_is_judged_on_the_same_studies_whenever_its_result_comes(engine):
    (comparison,) = summary_of(
        engine,
        candidate("caught", "urgent", "effusion"),
        film("caught"),
        reading("caught", False, {"effusion": True}),
        film("normal"),
        reading("normal"),
        candidate("normal"),
        film("skipped"),
        reading("skipped", False, {"opacity": True}),
        candidate("rolled back"),
    ).candidates
    assert (comparison.model, comparison.films) == ("next 2", 2)
    assert fraction(comparison.same_priority) == (1, 2)
    assert comparison.priorities["routine"]["urgent"] == 1
    assert fraction(comparison.live.missed_and_routine) == (1, 1)
    assert fraction(comparison.candidate.missed_and_routine) == (0, 1)
    assert fraction(comparison.candidate.normal_flagged) == (0, 1)


def test_replicas_that_count_in_small_batches_reach_the_sum_of_the_studies(each_engine, monkeypatch):
    monkeypatch.setattr(rollup, "_BATCH", 7)
    chance = random.Random(0)
    histories = defaultdict(list)

    def entry_of(study):
        name = f"{study}/{chance.randint(1, 2)}"
        return chance.choice(
            [
                film(study, film=name, at=MONDAY + chance.randint(0, 2) * WEEK),
                film(study, "stat", "opacity", film=name, station="XR2"),
                reading(study, chance.random() < 0.5, seconds=chance.randint(0, 9999)),
                reading(study, False, {"effusion": True}),
                candidate(study, "urgent", "effusion"),
                UnreadEntry(study=study, at=MONDAY),
                WithdrawalEntry(study=study, film=name, at=MONDAY),
            ]
        )

    with ThreadPoolExecutor(3) as replicas:
        rounds = []
        for _ in range(40):
            entries = [entry_of(str(chance.randrange(25))) for _ in range(6)]
            write(each_engine, *entries)
            rounds.append(replicas.submit(rollup.count_batch, each_engine))
            for entry in entries:
                histories[entry.study].append(entry)
        for counted in rounds:
            counted.result()
    while rollup.count_batch(each_engine):
        pass

    expected = defaultdict(Counter)
    for entries in histories.values():
        for cell, counts in count_study(entries).items():
            expected[cell] += counts
    assert len(expected) > 3
    assert Monitor(each_engine).cells(HALF_YEAR) == expected


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_an_entry_that_commits_after_a_later_one_is_counted(each_engine):
    with each_engine.begin() as slow:
        append(slow, film("slow"))
        assert summary_of(each_engine, film("quick")).total.films == 1
    assert summary_of(each_engine).total.films == 2


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_quantiles_of_binned_waits_are_close_to_the_exact_ones(share):
    seconds = np.random.default_rng(0).lognormal(7, 1.5, 2000)
    bins = Counter(str(wait_bin(wait)) for wait in seconds)
    assert wait_quantile(bins, share) == pytest.approx(np.quantile(seconds, share), rel=0.04)
