from dataclasses import replace

import numpy as np
import pytest

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import Calibration
from cxr_triage.validation.calibration.fitter import Fitter
from cxr_triage.validation.calibration.aims import routine_below, stat_from
from cxr_triage.validation.evaluation.figures import figures_of
from tests.validation.readings import EXTENSIVE, MANIFEST, THRESHOLDS, reading, site


def relabelled(readings, names):
    return [
        replace(r, record=replace(r.record, label=names.get(r.record.label, r.record.label)))
        for r in readings
    ]


def clear(urgencies):
    """Films that the model labels normal."""
    return [replace(reading("any", "normal"), urgency=urgency) for urgency in urgencies]


def opaque(shares):
    return [reading("any", "covid", involved=share, outline=EXTENSIVE) for share in shares]


def test_a_sites_temperature_and_offsets_are_recovered():
    fitted = Fitter(MANIFEST, site(3000, temperature=2, offsets=(-1, 0.5, 0.5, 0))).fit().calibration
    assert fitted.temperature == pytest.approx(2, rel=0.1)
    assert list(fitted.offsets.values()) == pytest.approx([-1, 0.5, 0.5, 0], abs=0.2)


def test_partial_labels_are_enough_to_move_covid():
    others = dict.fromkeys(("lung_opacity", "normal", "viral_pneumonia"), "not_covid")
    fitted = Fitter(MANIFEST, relabelled(site(2000, offsets=(-1.5, 0, 0, 0)), others)).fit().calibration
    assert list(fitted.offsets.values()) == pytest.approx([-1.5, 0, 0, 0], abs=0.3)


def test_an_absent_class_keeps_its_offset_and_its_standing():
    manifest = MANIFEST.model_copy(update={"calibration": Calibration(offsets={"covid": 0.3})})
    fitter = Fitter(manifest, [r for r in site(2000) if r.record.label != "covid"])
    fitted = fitter.fit()
    assert fitted.calibration.offsets["covid"] == 0.3
    assert sum(fitted.calibration.offsets.values()) == pytest.approx(0.3, abs=1e-3)
    assert "each: covid." in fitter.notes(fitted)[0]


def test_a_few_easy_films_change_little_and_keep_the_thresholds():
    fitter = Fitter(MANIFEST, [reading(label, label) for label in ("covid", "normal") * 15])
    fitted = fitter.fit()
    assert fitted.calibration.temperature == pytest.approx(1, abs=0.1)
    assert fitted.thresholds == THRESHOLDS
    assert sum("is kept as it was" in note for note in fitter.notes(fitted)) == 2


@pytest.mark.parametrize("labels", [["covid", "normal"] * 14, ["normal"] * 50, ["normal", "not_covid"] * 50])
def test_too_few_films_or_classes_are_refused(labels):
    with pytest.raises(SetupError, match="Calibration needs"):
        Fitter(MANIFEST, [reading(label, "normal") for label in labels])


def test_an_added_offset_comes_on_top_of_the_fit():
    readings = site(300)
    plain, shifted = (Fitter(MANIFEST, readings, offsets=o).fit().calibration for o in ({}, {"covid": -0.7}))
    assert shifted.offsets == pytest.approx({**plain.offsets, "covid": plain.offsets["covid"] - 0.7})


def test_cross_validation_hides_each_films_label_from_its_own_fit():
    readings = [replace(r, record=replace(r.record, group=str(i // 20))) for i, r in enumerate(site(200))]
    index = next(i for i in range(20) if readings[i].record.label == "normal")
    changed = list(readings)
    changed[index] = relabelled([readings[index]], {"normal": "viral_pneumonia"})[0]
    first, second = (
        [r.probabilities for r in Fitter(MANIFEST, rs).cross_validate()] for rs in (readings, changed)
    )
    assert first[:20] == second[:20]
    assert first[20:] != second[20:]


def test_fitted_thresholds_meet_the_aim_for_disease_on_unseen_films():
    readings = site(2000, spread=2)
    figures = figures_of(Fitter(MANIFEST, readings).cross_validate(), MANIFEST)
    assert figures["diseased_routine"].value == pytest.approx(0.045, abs=0.01)


def test_routine_below_is_the_middle_of_the_range_where_all_aims_hold():
    normal, diseased = clear(np.linspace(0.001, 0.1, 100)), clear([0.2] * 20)
    assert routine_below(diseased=diseased, abnormal=[], normal=normal) == pytest.approx(0.143, abs=1e-3)
    assert routine_below(diseased=diseased, abnormal=clear([0.12] * 10), normal=normal) == pytest.approx(
        0.103, abs=1e-3
    )


def test_routine_below_favours_disease_and_stays_confident():
    assert routine_below(diseased=clear([0.03] * 20), abnormal=[], normal=clear([0.1] * 20)) == pytest.approx(
        0.03, abs=2e-4
    )
    assert routine_below(diseased=opaque([0.5] * 20), abnormal=[], normal=clear([0.3] * 20)) <= 0.25


@pytest.mark.parametrize(("alarm", "expected"), [(0.1, 0.4), (0.45, 0.45), (0.9, 0.5)])
def test_stat_from_gives_up_its_margin_for_normal_films_but_no_more(alarm, expected):
    extensive = opaque([0.3, 0.4, 0.5, *[0.8] * 7])
    normal = clear([0.01] * 97) + opaque([alarm] * 3)
    assert stat_from(extensive=extensive, normal=normal) == pytest.approx(expected, abs=1e-3)
