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


def test_new_heads_answer_on_the_same_encoder_gate_and_maps(tmp_path):
    films = write_catalog(tmp_path / "films", val=10, foreign=2)
    others = write_catalog(tmp_path / "others", ("photo",))
    run("train", "robust", films, tmp_path / "run", "--refuse", others, "--epochs", 1, "--sizes", 64, *TINY)
    run("export", films, tmp_path / "run", tmp_path / "old", "--frontal-from", 0, "--samples", 16)
    options = ("--model", tmp_path / "old", "--pairs", 64, "--without", "elsewhere")
    assert "earlier stage saw elsewhere" in run("refit", films, tmp_path / "new", *options)

    old, new = (Bundle.open(tmp_path / name) for name in ("old", "new"))
    film = np.random.default_rng(0).integers(256, size=(64, 64), dtype="u1")
    before, after = (Session(bundle, device="cpu").run(film) for bundle in (old, new))
    assert before.keys() == after.keys()
    assert {name for name in before if not np.array_equal(before[name], after[name])} == {
        "logits",
        "heatmaps",
    }
    assert new.manifest.training["stages"][-1]["data"]["collections"] == {"home": 16}
    assert new.manifest.findings[0].threshold != old.manifest.findings[0].threshold

    test = select(read_catalog(films), splits=["test"])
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
