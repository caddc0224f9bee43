"""The shipped models, on a film that they never trained on."""

import imagecodecs
import numpy as np
import pytest

from cxr_triage.errors import ChoiceError, NotFrontalChestError
from cxr_triage.imaging import decode
from cxr_triage.triage.pipeline import Task
from cxr_triage.triage.prediction import caption, overlay_of
from tests.films import chest, dicom, leg, png
from tests.imaging.forms import FILM, FORMS


def assess(pipeline, pixels=None, **choice):
    return pipeline.assess(decode(png(pixels)), **choice)


def test_every_form_of_a_film_gets_the_same_answer(pipeline):
    plain = assess(pipeline, FILM)
    for name, build in FORMS.items():
        seen = pipeline.assess(decode(build()))
        assert seen.probabilities == pytest.approx(plain.probabilities, abs=0.1), name
        heatmaps = (assessment.heatmaps[plain.label].ravel() for assessment in (seen, plain))
        assert np.corrcoef(*heatmaps)[0, 1] > 0.9, name


@pytest.mark.parametrize(("margins", "shade"), [(((60, 60), (60, 60)), 255), (((0, 0), (480, 0)), 0)])
def test_blank_margins_change_nothing_but_where_the_heatmap_lies(pipeline, margins, shade):
    plain, framed = assess(pipeline), assess(pipeline, np.pad(chest(), margins, constant_values=shade))
    assert (framed.probabilities, framed.triage) == (plain.probabilities, plain.triage)
    plain_x, framed_x = (
        np.average((np.arange(7) + 0.5) / 7, weights=seen.heatmaps[plain.label].sum(0))
        * seen.film.pixels.shape[1]
        for seen in (plain, framed)
    )
    assert framed_x == pytest.approx(plain_x + margins[1][0], abs=25)


def test_the_evidence_for_normal_is_not_drawn_in_red(pipeline):
    seen = assess(pipeline)
    for label, is_red in ("lung_opacity", True), ("normal", False):
        red, _, blue = imagecodecs.jpeg8_decode(overlay_of(seen, explain=label)).astype(int).T
        assert ((red - blue).max() > 40) == is_red


def test_a_negative_is_turned_back(pipeline):
    positive, negative = assess(pipeline), assess(pipeline, 255 - chest())
    assert (positive.inverted, negative.inverted) == (False, True)
    assert negative.probabilities == positive.probabilities


@pytest.mark.parametrize(
    ("picture", "code"),
    [
        *((np.rot90(chest(), turns), "rotated_film") for turns in (1, 2, 3)),
        (leg(), "not_chest"),
        *((np.tile(chest(), tiles), "not_chest") for tiles in ((1, 2), (2, 1), (2, 2), (2, 3))),
        (np.zeros((300, 300), "u1"), "not_chest"),
        (np.full((300, 300), 255, "u1"), "not_chest"),
        (np.random.default_rng(0).integers(256, size=(300, 300), dtype="u1"), "not_chest"),
        (np.tile(np.arange(256, dtype="u1"), (256, 1)), "not_chest"),
    ],
)
def test_what_is_no_upright_chest_film_is_refused_with_the_cause(pipeline, picture, code):
    with pytest.raises(NotFrontalChestError) as refusal:
        assess(pipeline, picture)
    assert refusal.value.code == code


def test_priority_belongs_to_the_film_whichever_model_answers(pipeline):
    default = assess(pipeline)
    for choice in ({"task": Task.BINARY}, {"model": "generative-fsl"}):
        other = assess(pipeline, **choice)
        assert other.probabilities.keys() == other.heatmaps.keys() == {"covid", "not_covid"}
        assert sum(other.probabilities.values()) == pytest.approx(1)
        assert (other.triage.priority, other.triage.urgency) == (
            default.triage.priority,
            default.triage.urgency,
        )
        disagrees = (other.label == "covid") != (default.label == "covid")
        assert ("which sets priority" in other.triage.reason) == (disagrees and "model" in choice)


def test_the_caption_of_another_model_says_whose_priority_it_shows(pipeline):
    assert caption(assess(pipeline)).startswith("Priority: ")
    other = caption(assess(pipeline, model="generative-fsl"))
    assert other.startswith("Priority by ssl-transfer: ")
    assert "Heatmap by generative-fsl: " in other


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
    verdict = pipeline.assess(decode(film)).triage
    assert verdict.priority != "routine"
    assert verdict.involvement.sides == sides
    assert getattr(verdict.involvement, worse) > verdict.involvement.total + 0.05
