"""The shipped models, on a film that they never trained on."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest

from cxr_triage.errors import ChoiceError, NotFrontalChestError
from cxr_triage.imaging import decode
from cxr_triage.inference.bundle import find_bundles
from cxr_triage.triage import assessment
from cxr_triage.triage.pipeline import Pipeline, Task
from tests.films import chest, dicom, leg, png
from tests.imaging.forms import FILM, FORMS


def assess(pipeline, pixels=None, **choice):
    return pipeline.assess(decode(png(pixels)), **choice)


def test_every_form_of_a_film_gets_the_same_answer(pipeline):
    plain = assess(pipeline, FILM)
    for name, build in FORMS.items():
        seen = pipeline.assess(decode(build()))
        assert (seen.label, seen.priority) == (plain.label, plain.priority), name
        assert seen.probabilities == pytest.approx(plain.probabilities, abs=0.1), name
        heatmaps = (each.heatmaps[plain.label].ravel() for each in (seen, plain))
        assert np.corrcoef(*heatmaps)[0, 1] > 0.9, name


@pytest.mark.parametrize(("margins", "shade"), [(((60, 60), (60, 60)), 255), (((0, 0), (480, 0)), 0)])
def test_blank_margins_change_nothing_but_where_the_heatmap_lies(pipeline, margins, shade):
    plain = assess(pipeline)
    framed = assess(pipeline, np.pad(chest(), margins, constant_values=shade))
    assert (framed.probabilities, framed.reason) == (plain.probabilities, plain.reason)
    cells = len(plain.heatmap)
    plain_x, framed_x = (
        np.average((np.arange(cells) + 0.5) / cells, weights=seen.heatmaps[plain.label].sum(0))
        * seen.film.pixels.shape[1]
        for seen in (plain, framed)
    )
    assert framed_x == pytest.approx(plain_x + margins[1][0], abs=25)


def test_the_evidence_for_normal_is_not_drawn_in_red(pipeline):
    seen = assess(pipeline)
    for label, is_red in (None, True), ("normal", False):
        red, _, blue = imagecodecs.jpeg8_decode(seen.overlay(explain=label)).astype(int).T
        assert ((red - blue).max() > 40) == is_red


def test_a_negative_is_turned_back(pipeline):
    positive = assess(pipeline)
    negative = assess(pipeline, 255 - chest())
    assert (positive.inverted, negative.inverted) == (False, True)
    assert negative.probabilities == positive.probabilities


@pytest.mark.parametrize(
    ("picture", "code"),
    [
        (leg(), "not_chest"),
        *((np.tile(chest(), tiles), "not_chest") for tiles in ((1, 2), (2, 1), (2, 2), (2, 3))),
        (np.zeros((300, 300), "u1"), "not_chest"),
        (np.full((300, 300), 255, "u1"), "not_chest"),
        (np.random.default_rng(0).integers(256, size=(300, 300), dtype="u1"), "not_chest"),
        (np.tile(np.arange(256, dtype="u1"), (256, 1)), "not_chest"),
    ],
)
def test_what_is_no_chest_film_is_refused_with_the_cause(pipeline, picture, code):
    with pytest.raises(NotFrontalChestError) as refusal:
        assess(pipeline, picture)
    assert refusal.value.code == code


def test_priority_belongs_to_the_film_whichever_model_answers(pipeline):
    default = assess(pipeline)
    for choice in ({"task": Task.BINARY}, {"model": "generative-fsl"}):
        other = assess(pipeline, **choice)
        assert other.probabilities.keys() == other.heatmaps.keys() == {"covid", "not_covid"}
        assert sum(other.probabilities.values()) == pytest.approx(1)
        assert (other.priority, other.urgency) == (
            default.priority,
            default.urgency,
        )
        disagrees = (other.label == "covid") != (default.label == "covid")
        assert ("which sets priority" in other.reason) == (disagrees and "model" in choice)


def test_the_caption_has_the_reason_and_the_notice_and_says_whose_priority_it_shows(pipeline, monkeypatch):
    monkeypatch.setattr(assessment, "overlay_jpeg", lambda *_, caption, **__: caption)
    seen = assess(pipeline)
    assert seen.overlay() == [f"Priority: {seen.priority.upper()}", seen.reason, assessment.NOTICE]
    headline = assess(pipeline, model="generative-fsl").overlay()[0]
    assert headline.startswith("Priority by ssl-transfer: ")
    assert "Heatmap by generative-fsl: " in headline


def test_a_binary_model_cannot_do_the_four_class_task(pipeline):
    with pytest.raises(ChoiceError, match="covid, not_covid"):
        pipeline.choose(task=Task.FOUR_CLASS, model="generative-fsl")


@pytest.mark.parametrize(
    ("mirrored", "orientation", "sides", "worse"),
    [
        (False, None, "image", "left"),
        (True, None, "image", "right"),
        (False, ["L", "F"], "patient", "right"),
        (True, ["R", "F"], "patient", "right"),
    ],
)
def test_the_films_large_right_opacity_is_found_on_its_side(pipeline, mirrored, orientation, sides, worse):
    film = dicom(np.fliplr(chest()) if mirrored else chest(), PatientOrientation=orientation)
    verdict = pipeline.assess(decode(film))
    assert verdict.priority != "routine"
    assert verdict.involvement.sides == sides
    assert getattr(verdict.involvement, worse) > verdict.involvement.total + 0.05
    assert (verdict.findings[0].side, verdict.warnings != ()) == (worse, mirrored and not orientation)


@pytest.mark.parametrize(("mirrored", "orientation"), [(True, ["L", "F"]), (False, ["R", "F"])])
def test_a_heart_that_contradicts_patient_orientation_gets_a_warning(pipeline, mirrored, orientation):
    seen = pipeline.assess(
        decode(dicom(np.fliplr(chest()) if mirrored else chest(), PatientOrientation=orientation))
    )
    assert [warning.code for warning in seen.warnings] == ["mirrored"]
    assert "left and right may be swapped" in seen.reason


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_film_is_stood_upright(pipeline, turns):
    turned = assess(pipeline, np.rot90(chest(), turns))
    assert (turned.rotation, turned.probabilities) == (90 * turns, assess(pipeline).probabilities)


@pytest.fixture(scope="module")
def blind():
    """A pipeline whose model finds nothing in any film."""
    bundle = find_bundles()["ssl-transfer"]
    heads = np.zeros_like(bundle.heads)
    heads[:, -1] = -9
    return Pipeline({"ssl-transfer": replace(bundle, heads=heads)}, device="cpu")


@pytest.mark.parametrize(
    ("film", "warning"),
    [(dicom(PatientAge="006Y"), "child"), (png(chest()[: len(chest()) * 11 // 20]), "incomplete")],
    ids=["child", "incomplete"],
)
def test_a_film_that_cannot_be_cleared_is_never_routine_and_says_why(blind, film, warning):
    assert assess(blind).priority == "routine"
    seen = blind.assess(decode(film))
    assert (seen.priority, [each.code for each in seen.warnings]) == ("urgent", [warning])
    assert warning in seen.reason


@pytest.mark.parametrize("tags", [{"ViewPosition": "LL"}, {"BodyPartExamined": "ABDOMEN"}])
def test_wrong_tags_hide_no_finding_and_clear_no_film(pipeline, blind, tags):
    film = decode(dicom(**tags))
    assert pipeline.assess(film).priority == assess(pipeline).priority
    with pytest.raises(NotFrontalChestError) as refusal:
        blind.assess(film)
    assert not refusal.value.sure


def test_a_film_with_no_opacity_is_never_covid(blind, monkeypatch):
    run = blind.default.run
    logits = np.array([9, 0, 0, 0], "f4")
    monkeypatch.setattr(blind.default, "run", lambda pixels: run(pixels) | {"logits": logits})
    assert (assess(blind).label, assess(blind, task=Task.BINARY).label) == ("normal", "not_covid")
    assert sum(assess(blind).probabilities.values()) == pytest.approx(1)


def test_the_reason_names_a_disease_only_when_asked_to(pipeline, monkeypatch):
    run = pipeline.default.run
    logits = np.array([9, 0, 0, 0], "f4")
    monkeypatch.setattr(pipeline.default, "run", lambda pixels: run(pixels) | {"logits": logits})
    assert "COVID" not in assess(pipeline).reason + assess(pipeline, model="generative-fsl").reason
    monkeypatch.setattr(pipeline, "name_diseases", True)
    assert "the likeliest class is COVID-19 pattern" in assess(pipeline).reason


def test_no_side_is_named_for_a_pneumothorax_or_for_a_map_that_is_spread_out(pipeline, monkeypatch):
    bundle = pipeline.bundle
    heads = np.ones_like(bundle.heads)
    eager = Pipeline({"ssl-transfer": replace(bundle, heads=heads)}, device="cpu")
    run = eager.default.run

    def sides(columns):
        cells = np.zeros_like(assess(pipeline).outputs["feature_map"])
        cells[:, 3, columns] = 1
        monkeypatch.setattr(eager.default, "run", lambda pixels: run(pixels) | {"feature_map": cells})
        return {finding.name: finding.side for finding in assess(eager).findings[1:] if finding.present}

    assert sides([0]) == {"effusion": "left", "cardiomegaly": None, "pneumothorax": None}
    assert sides([0, -1]) == {"effusion": None, "cardiomegaly": None, "pneumothorax": None}
