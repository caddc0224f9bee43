"""`refit` gives a model new heads, and changes nothing else."""

import numpy as np
import pytest
import torch

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import SHIPPED, Bundle
from cxr_triage.inference.session import Session
from cxr_triage.validation.catalog import read_catalog, select
from cxr_triage.validation.scoring import Scorer
from cxr_triage_training.models.heads import PooledHead
from cxr_triage_training.recipes.triage.config import RefitConfig
from cxr_triage_training.recipes.triage.regression import Encoded, Outlined, fit_linear_heads
from tests.training.tiny import TINY, run, write_catalog


def made_up_features():
    """The first two channels each tell the sick, with noise. The third is noise alone."""
    generator = torch.Generator().manual_seed(0)
    sick = torch.arange(400) % 2
    features = torch.randn(400, 3, generator=generator) + sick[:, None] * torch.tensor([2.0, 2, 0]) + 5
    classes = torch.eye(4, dtype=bool)[2 - sick]
    return Encoded(features, classes, sick[:, None].float(), torch.zeros(400, 1))


def outlined():
    """Only the second channel lights up in the lesion, which is the top left cell."""
    maps = torch.zeros(1, 3, 2, 2)
    maps[0, 0, 1, 1] = 1.5
    maps[0, 1, 0, 0] = 1
    lesions = torch.zeros(1, 4, 4)
    lesions[0, :2, :2] = 1
    return Outlined(maps, lesions)


def test_a_finding_learns_to_ignore_what_differs_between_two_renderings():
    unsteady_first = torch.tensor([[3.0, 0, 0]])
    free, steady = (
        fit_linear_heads(made_up_features(), unsteady_first, outlined(), RefitConfig(consistency=weight))[0][
            0
        ]
        for weight in (0, 1)
    )
    assert free[:3] == pytest.approx([2, 2, 0], abs=0.5)
    assert steady[0] < 0.1
    assert steady[1] > 1.5


def test_the_heatmaps_peak_moves_into_the_lesion():
    def peak(attention):
        config = RefitConfig(attention=attention)
        _, classes = fit_linear_heads(made_up_features(), torch.zeros(1, 3), outlined(), config)
        return int(PooledHead.of(classes).heatmaps(outlined().maps)[0, 1].argmax())

    assert (peak(0), peak(0.1)) == (3, 0)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A catalog, beside which `old` is a bundle that was trained without one of its collections."""
    folder = tmp_path_factory.mktemp("trained")
    films = write_catalog(folder, val=10, foreign=2)
    others = write_catalog(folder / "others", ("photo",))
    options = ("--refuse", others, "--without", "elsewhere", "--foreign", 0.25, "--epochs", 1, "--sizes", 64)
    run("train", "robust", films, folder / "run", *options, *TINY)
    run("export", films, folder / "run", folder / "old", "--frontal-from", 0, "--samples", 16)
    return films


def test_new_heads_answer_on_the_same_encoder_and_learn_as_it_did(trained, tmp_path):
    run("refit", trained, tmp_path / "new", "--model", trained.parent / "old", "--pairs", 64)
    old = Bundle.open(trained.parent / "old")
    new = Bundle.open(tmp_path / "new")
    film = np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1")
    before, after = (Session(bundle, device="cpu").run(film) for bundle in (old, new))
    assert before.keys() == after.keys()
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {
        "logits",
        "heatmaps",
    }
    stage = new.manifest.training["stages"][-1]
    assert (stage["data"]["collections"], stage["foreign"]) == ({"home": 16}, 0.25)
    assert new.manifest.findings[0].threshold != old.manifest.findings[0].threshold

    test = select(read_catalog(trained), splits=["test"])
    right = [
        sum(film.answer == film.record.label for film in Scorer(each).score(test)) for each in (old, new)
    ]
    assert right[0] < right[1]


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("generative-fsl", "not a model that `train robust` made"),
        ("ssl-transfer", "the model's own findings"),
    ],
)
def test_a_model_that_the_films_cannot_refit_is_refused(tmp_path, model, cause):
    films = write_catalog(tmp_path / "films", val=1)
    with pytest.raises(SetupError, match=cause):
        run("refit", films, tmp_path / "new", "--model", SHIPPED / model)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("split", "renamed", "cause"),
    [
        (",val,", ",test,", "too few films to fit a threshold"),
        (",train,", ",val,", "learned from some of the val"),
    ],
)
def test_thresholds_are_never_fitted_on_too_few_films_or_on_learned_ones(
    trained, tmp_path, split, renamed, cause
):
    changed = trained.with_name("changed.csv")
    changed.write_text(trained.read_text().replace(split, renamed, 1 if split == ",train," else -1))
    with pytest.raises(SetupError, match=cause):
        run("refit", changed, tmp_path / "new", "--model", trained.parent / "old")


def test_the_model_is_not_overwritten_by_its_own_refit(trained):
    old = trained.parent / "old"
    with pytest.raises(SetupError, match="that the new one is made from"):
        run("refit", trained, old, "--model", old, "--overwrite")


def test_heads_are_fitted_even_if_no_outlined_film_is_drawn():
    findings, _ = fit_linear_heads(made_up_features(), torch.zeros(1, 3), None, RefitConfig())
    assert findings[0, :3] == pytest.approx([2, 2, 0], abs=0.5)
