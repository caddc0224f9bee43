"""The drift charts, alone and as the service keeps them."""

import json

import numpy as np
import pytest

from benchmarks.drift import CHANGES, Replay, read_sources
from cxr_triage.validation.monitoring.drift import BASELINE_FILMS, Chart, Signal, picture_statistics
from cxr_triage.validation.monitoring.monitor import Monitor
from cxr_triage.validation.monitoring.summary import Selection
from tests import films
from tests.monitoring.entries import MONDAY, film, scanner, write
from tests.server import metric


@pytest.fixture
def random():
    return np.random.default_rng(0)


def alarms_after(chart, rows, kind="PA"):
    """Add films to a chart, and return whether an alarm stood after each."""
    alarms = []
    for row in rows:
        chart.add(row, kind)
        alarms.append(chart.alarm)
    return alarms


def alarms_of(engine, *entries):
    write(engine, *entries)
    monitor = Monitor(engine)
    monitor.catch_up()
    return {alarm.station: set(alarm.signals) for alarm in monitor.alarms()}


def test_a_shift_raises_one_alarm_which_ends_when_the_shift_does(random):
    chart = Chart(Signal.TEXTURE)
    assert not any(alarms_after(chart, random.normal(size=(BASELINE_FILMS + 2000, 9))))
    shifted = alarms_after(chart, random.normal(0.45, size=(300, 9)))
    assert all(shifted[100:])
    assert not alarms_after(chart, random.normal(size=(300, 9)))[-1]


def test_a_few_freak_films_raise_no_alarm(random):
    chart = Chart(Signal.TEXTURE)
    alarms_after(chart, random.normal(size=(BASELINE_FILMS, 9)))
    assert not any(alarms_after(chart, np.full((4, 9), 1000)))


def test_a_run_of_one_view_is_no_drift(random):
    chart = Chart(Signal.TEXTURE)
    alarms_after(chart, random.normal(0, size=(BASELINE_FILMS - 150, 9)), "PA")
    alarms_after(chart, random.normal(2, size=(150, 9)), "AP")
    assert not any(alarms_after(chart, random.normal(2, size=(200, 9)), "AP"))
    assert any(alarms_after(chart, random.normal(2, size=(100, 9)), "PA"))


def test_a_chart_goes_on_the_same_after_it_was_stored(random):
    chart = Chart(Signal.BRIGHTNESS)
    stored = Chart(Signal.BRIGHTNESS)
    for rows in random.normal(size=(4, 200, 9)):
        alarms_after(chart, rows)
        alarms_after(stored, rows)
        stored = Chart.from_json(stored.signal, json.loads(json.dumps(stored.to_json())))
    assert stored.level == pytest.approx(chart.level)
    assert chart.level > 0


@pytest.mark.parametrize("shape", [(1, 1), (3, 1024), (512, 512)])
def test_a_blank_picture_of_any_shape_has_finite_statistics(shape):
    assert np.isfinite(picture_statistics(np.zeros(shape, np.uint8))).all()


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_each_change_of_processing_moves_the_statistics(change):
    moved = np.subtract(picture_statistics(change(films.chest())), picture_statistics(films.chest()))
    assert np.abs(moved).max() > 0.04


def test_only_the_changed_station_has_an_alarm_until_it_is_accepted(make_client, engine, random):
    steady = scanner(random, BASELINE_FILMS + 100, station="XR2")
    assert alarms_of(engine, *scanner(random, BASELINE_FILMS), *steady) == {}
    assert alarms_of(engine, *scanner(random, 100, shift=1, prior=True)) == {}
    assert alarms_of(engine, *scanner(random, 100, shift=1)) == {"XR1": {"brightness", "texture"}}

    client = make_client()
    (alarm,) = client.get("/v1/monitoring/drift").json()["alarms"]
    assert alarm["message"].startswith("Films from XR1 have changed (brightness; contrast or sharpness)")
    assert metric(client, "drifting_stations", signal="texture") == 1
    assert metric(client, "drifting_stations", signal="scores") == 0
    assert "XR1" not in client.get("/metrics").text
    assert 50 < Monitor(engine).summary(Selection(until=MONDAY.date())).total.under_alarm < 100

    for _ in range(2):
        assert client.post("/v1/monitoring/baseline", json={"station": "XR1"}).json() == {"alarms": []}
    assert metric(client, "drifting_stations") == 0
    assert alarms_of(engine, *scanner(random, BASELINE_FILMS + 100, shift=1)) == {}
    assert client.post("/v1/monitoring/baseline", json={"station": "XR9"}).json()["code"] == "unknown_station"


def test_a_station_whose_films_are_suddenly_refused_has_an_alarm(each_engine, random):
    refused = [film(str(number), "not_assessed") for number in range(15)]
    assert alarms_of(each_engine, *scanner(random, BASELINE_FILMS), *refused[:3]) == {}
    assert alarms_of(each_engine, *refused[:3] * 10) == {}
    assert alarms_of(each_engine, *refused[3:]) == {"XR1": {"refusals"}}


@pytest.mark.parametrize(("model", "alarms"), [("live 1", {"XR1": {"scores"}}), ("live 2", {})])
def test_scores_are_held_against_those_of_the_same_model(engine, random, model, alarms):
    higher = [
        entry.model_copy(update={"result": entry.result.model_copy(update={"urgency": 0.9})})
        for entry in scanner(random, 50, model=model)
    ]
    assert alarms_of(engine, *scanner(random, BASELINE_FILMS), *higher) == alarms


def test_real_films_show_each_change_within_100_and_are_steady_without_one(public_films):
    (source,) = read_sources(public_films / "findings.csv", ["val"])
    replay = Replay(source, trials=3)
    for name, change in CHANGES.items():
        assert np.median(list(replay.delays(change))) <= 100, name
    assert not any(map(any, replay.steady()))
