"""Calibration, on made-up hospitals."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import Calibration
from cxr_triage.validation.calibration import run
from cxr_triage.validation.calibration.classes import fit_calibration
from cxr_triage.validation.calibration.curve import calibration_curve
from cxr_triage.validation.calibration.heads import refit_head
from cxr_triage.validation.calibration.judgement import judge_triage
from cxr_triage.validation.calibration.search import Aims, search
from cxr_triage.validation.calibration.tables import tables_of
from cxr_triage.validation.calibration.thresholds import fit_stat_from, threshold_for_sensitivity
from tests.validation.scored import (
    EXTENSIVE,
    FORMAT_1,
    FORMAT_2,
    bundle_of,
    classified_site,
    found,
    scored,
    site,
)


def relabelled(films, names):
    return [
        replace(f, record=replace(f.record, label=names.get(f.record.label, f.record.label))) for f in films
    ]


def rates(films, bundle):
    """Return the shares of sick films missed and of normal films flagged, and the stat films lost."""
    after = [film.under(bundle) for film in films]
    missed = np.mean([film.priority == "routine" for film in after if not film.record.is_normal])
    flagged = np.mean([film.priority != "routine" for film in after if film.record.is_normal])
    lost = sum(old.priority == "stat" != new.priority for old, new in zip(films, after, strict=True))
    return missed, flagged, lost


@pytest.mark.parametrize("films", [19, 50, 300])
def test_a_threshold_keeps_its_sensitivity_on_new_films(films):
    draws = np.random.default_rng(0).random((1000, films))
    assert np.mean([threshold_for_sensitivity(draw, 0.95) for draw in draws]) == pytest.approx(
        0.05, abs=0.004
    )


def test_a_large_site_does_not_set_a_threshold_alone():
    scores = [*np.linspace(0.8, 1, 1000), *np.linspace(0, 1, 50)]
    assert threshold_for_sensitivity(scores, 0.95) > 0.8
    sites = ["large"] * 1000 + ["small"] * 50
    assert threshold_for_sensitivity(scores, 0.95, sites) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize(("alarm", "expected"), [(0.1, 0.4), (0.45, 0.45), (0.9, 0.5)])
def test_stat_from_gives_up_its_margin_for_normal_films_but_no_more(alarm, expected):
    films = [
        scored("covid", "covid", involved=share, outline=EXTENSIVE) for share in [0.3, 0.4, 0.5, *[0.8] * 7]
    ]
    films += [scored("normal", "normal")] * 97 + [scored("normal", "covid", involved=alarm)] * 3
    assert fit_stat_from(films) == pytest.approx(expected, abs=1e-3)


def test_a_sites_temperature_and_offsets_are_recovered():
    fitted = fit_calibration(
        classified_site(3000, temperature=2, offsets=(-1, 0.5, 0.5, 0)), FORMAT_1.manifest
    )
    assert fitted.temperature == pytest.approx(2, rel=0.1)
    assert list(fitted.offsets.values()) == pytest.approx([-1, 0.5, 0.5, 0], abs=0.2)


def test_partial_labels_are_enough_to_move_covid():
    others = dict.fromkeys(("lung_opacity", "normal", "viral_pneumonia"), "not_covid")
    films = relabelled(classified_site(2000, offsets=(-1.5, 0, 0, 0)), others)
    assert list(fit_calibration(films, FORMAT_1.manifest).offsets.values()) == pytest.approx(
        [-1.5, 0, 0, 0], abs=0.3
    )


def test_an_absent_class_keeps_its_offset_and_its_standing():
    manifest = FORMAT_1.manifest.model_copy(update={"calibration": Calibration(offsets={"covid": 0.3})})
    fitted = fit_calibration(
        [film for film in classified_site(2000) if film.record.label != "covid"], manifest
    )
    assert fitted.offsets["covid"] == 0.3
    assert sum(fitted.offsets.values()) == pytest.approx(0.3, abs=1e-3)


def test_a_head_moves_only_where_the_films_ask_it_to():
    head = np.array([1, 0, 2, 0], "f4")
    features = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0]
    fitted = refit_head(head, features, features[:, 0] + features[:, 1] > 0)
    assert fitted[1] > 1
    assert fitted[2] == pytest.approx(2, rel=0.3)  # These films say nothing of that feature.


@pytest.mark.parametrize("label", ["lung_opacity", "covid", "abnormal", "tuberculosis"])
def test_a_hundred_films_cure_false_alarms_whatever_the_sick_are_called(label):
    outcome = search(FORMAT_2, site(40, 60, shift=3, label=label), Aims())
    others = site(500, 500, shift=3, label=label, seed=1)
    assert rates(others, FORMAT_2)[1] > 0.75
    missed, flagged, lost = rates(others, outcome.bundle)
    assert (missed < 0.08, flagged < 0.15, lost) == (True, True, 0)


def test_findings_with_too_few_films_are_left_alone_and_the_shortfall_is_given():
    films = site(40, 60, shift=3) + [found("effusion", [0, 3], name=f"e{i}") for i in range(4)]
    outcome = search(FORMAT_2, films, Aims())
    assert outcome.bundle.manifest.findings[1:] == FORMAT_2.manifest.findings[1:]
    np.testing.assert_array_equal(outcome.bundle.heads[1:], FORMAT_2.heads[1:])
    assert "15 with effusion, 19 with pneumothorax" in outcome.notes[0]


def test_a_finding_that_is_missed_gets_a_lower_threshold_and_keeps_its_stat_films():
    logits = np.linspace(-2, 4, 40)
    films = site(0, 60, shift=-3) + [found("pneumothorax", [-6, -6, x], name=str(x)) for x in logits]
    bundle = search(FORMAT_2, films, Aims()).bundle
    assert rates(films, FORMAT_2)[0] > 0.3
    assert rates(films, bundle) == (pytest.approx(0.025, abs=0.025), 0, 0)
    np.testing.assert_array_equal(bundle.heads, FORMAT_2.heads)


def test_a_head_is_refitted_when_no_threshold_would_do():
    outcome = search(FORMAT_2, site(50, 50, shift=2, gap=1, hidden=5), Aims())
    assert "head of opacity" in outcome.notes[-1]
    missed, flagged, lost = rates(site(500, 500, shift=2, gap=1, hidden=5, seed=1), outcome.bundle)
    assert (missed < 0.08, flagged < 0.1, lost) == (True, True, 0)


@pytest.mark.parametrize("sensitivity", [0.8, 0.95])
def test_the_chosen_sensitivity_is_kept(sensitivity):
    bundle = search(FORMAT_2, site(300, 200, shift=3, gap=2), Aims(sensitivity)).bundle
    assert rates(site(1000, 10, shift=3, gap=2, seed=1), bundle)[0] == pytest.approx(
        1 - sensitivity, abs=0.04
    )


def test_format_1_loses_its_false_alarms_but_not_its_covid_or_stat_films():
    films = site(26, 111, shift=3, label="covid", bundle=FORMAT_1)
    bundle = search(FORMAT_1, films, Aims()).bundle
    missed, flagged, lost = rates(films, bundle)
    assert (missed < 0.05, flagged < 0.25, lost) == (True, True, 0)
    assert sum(film.under(bundle).answer == "normal" for film in films[:26]) <= 1


def test_a_rare_disease_is_not_called_normal_for_the_sake_of_accuracy():
    bundle = bundle_of(("covid", "not_covid"), thresholds=None)
    rng = np.random.default_rng(0)
    labels = ["covid"] * 26 + ["normal"] * 111
    films = [
        scored(x, [rng.normal(2 + (x == "covid") / 2), 0], bundle=bundle, name=str(i))
        for i, x in enumerate(labels)
    ]
    outcome = search(bundle, films, Aims())
    assert outcome.bundle is None
    assert "covid films would get a wrong class" in outcome.notes[0]


def test_a_bundle_that_only_classifies_is_calibrated():
    bundle = bundle_of(thresholds=None)
    films = classified_site(600, offsets=(2, 2, -2, 2), bundle=bundle)
    fitted = search(bundle, films, Aims(sensitivity=0.7)).bundle
    assert np.mean([film.under(fitted).answer == film.record.label for film in films]) > 0.7
    assert np.mean([film.answer == film.record.label for film in films]) < 0.65


@pytest.mark.parametrize("bundle", [FORMAT_1, FORMAT_2])
@pytest.mark.parametrize("seed", range(3))
def test_no_bundle_flags_most_normal_films_to_reach_a_sensitivity(bundle, seed):
    outcome = search(bundle, site(40, 80, shift=-2, gap=0.3, seed=seed, bundle=bundle), Aims())
    assert outcome.bundle is None
    assert "over --max-flagged 0.5" in outcome.notes[-1]


def test_a_bundle_that_cannot_be_bettered_is_kept():
    outcome = search(FORMAT_2, site(40, 60, gap=12), Aims())
    assert outcome.bundle is None
    assert "gains nothing" in outcome.notes[-1]


def test_a_gain_that_may_be_chance_says_how_many_films_would_settle_it():
    films = [found("lung_opacity", [5 + i / 99], name=f"s{i}") for i in range(30)]
    films += [found("normal", [1 if i < 3 else -3], name=f"n{i}") for i in range(70)]
    outcome = search(FORMAT_2, films, Aims())
    assert outcome.bundle is None
    assert "About 110 more films" in outcome.notes[-1]
    assert "more sick films would settle" in run.precision_note(outcome, FORMAT_2.manifest, 0.95)[0]


def test_one_lost_stat_film_outweighs_any_gain():
    before = [found("pneumothorax", [-6, -6, 6])] + [found("normal", [3])] * 50
    after = [found("pneumothorax", [-6, -6, 1])] + [found("normal", [-3])] * 50
    judgement = judge_triage(before, after, FORMAT_2.manifest, sensitivity=0.95, max_flagged=0.5)
    assert (judgement.is_better, judgement.faults) == (False, ["1 of 1 stat films would no longer be stat"])


def test_an_offset_that_would_lose_stat_films_is_not_written():
    outcome = search(FORMAT_1, site(15, 30, bundle=FORMAT_1), Aims(offsets={"normal": 9}))
    assert outcome.bundle is None
    assert "no longer be stat" in outcome.notes[-1]


def test_a_patients_films_are_judged_by_a_fit_that_saw_none_of_them():
    films = site(50, 50, shift=2, gap=1, hidden=5)
    films = [replace(f, record=replace(f.record, group=str(i % 20))) for i, f in enumerate(films)]
    changed = [replace(films[0], outputs={"features": films[0].outputs["features"] + 1}), *films[1:]]
    first = search(FORMAT_2, films, Aims()).after
    second = search(FORMAT_2, changed, Aims()).after
    same = [one.findings == other.findings for one, other in zip(first, second, strict=True)]
    assert all(same[20::20])
    assert not all(same[1:20])


def test_too_few_films_are_refused_with_the_number_needed():
    with pytest.raises(SetupError, match="Add 2 more"):
        search(FORMAT_2, site(14, 14), Aims())


def test_films_of_one_patient_settle_nothing():
    films = [replace(film, record=replace(film.record, group="one")) for film in site(40, 60, shift=3)]
    assert search(FORMAT_2, films, Aims()).bundle is None


def test_the_report_leads_with_harm_and_gives_operating_points():
    outcome = search(FORMAT_2, site(40, 60, shift=3), Aims())
    triage, points, *_ = tables_of(outcome, FORMAT_2, sensitivity=0.95, classes=False)
    assert [row[0] for row in triage.rows[:3]] == [
        "Sick films missed",
        "Stat films lost",
        "Normal films flagged",
    ]
    assert triage.rows[1][2] == "0 of 8  0.0% (0%–32%)"
    flagged = sum(film.priority != "routine" for film in outcome.before)
    assert points.rows[0][3].startswith(f"{40 / flagged:.1%}")
    assert [row[0] for row in points.rows] == ["as it is", "0.8", "0.9", "0.95 (chosen)", "0.99"]


@pytest.mark.parametrize("bundle", [FORMAT_1, FORMAT_2])
def test_verdicts_calibrate_with_no_films(bundle):
    films = site(40, 60, shift=3, bundle=bundle)
    verdicts = [
        SimpleNamespace(
            group=str(index),
            station="ER",
            features=film.outputs.get("features", np.zeros(4)),
            involved=film.involved,
            probabilities=film.findings,
            can_be_routine=True,
            findings={},
            abnormal=not film.record.is_normal,
        )
        for index, film in enumerate(films)
    ]
    converted = run.films_of_verdicts(verdicts, bundle)
    assert [film.priority for film in converted] == [film.priority for film in films]
    assert rates(films, search(bundle, converted, Aims()).bundle)[1] < 0.25


def test_easy_abnormal_films_do_not_hide_missed_opacities():
    films = site(100, 200, shift=4) + site(400, 0, shift=8, label="abnormal", seed=1)
    outcome = search(FORMAT_2, films, Aims())
    assert outcome.bundle is not None
    missed, flagged, lost = rates(site(1000, 1000, shift=4, seed=2), outcome.bundle)
    assert missed < 0.1
    assert flagged < 0.15
    assert lost == 0


def test_the_curve_is_measured_on_films_that_were_not_drawn():
    held_out = site(100, 100, shift=3, seed=1)
    curve = calibration_curve(FORMAT_2, site(100, 100, shift=3), held_out, sizes=[100], draws=3, aims=Aims())
    assert curve[0][0].flagged == rates(held_out, FORMAT_2)[1]
    assert [(trial.written, trial.flagged < 0.2, trial.stat_films) for trial in curve[100]] == [
        (True, True, 20)
    ] * 3
