"""Few-shot learning, on the autoencoder and on the default model's encoder."""

import sys

import numpy as np
import pytest
import torch
from PIL import Image

from cxr_triage.errors import SetupError
from cxr_triage.imaging import decode
from cxr_triage.inference.bundle import SHIPPED, Bundle, find_bundles
from cxr_triage.inference.session import Session
from cxr_triage.triage.pipeline import Pipeline
from cxr_triage.validation import statistics
from cxr_triage.validation.seen import SeenFilms, digest_files
from cxr_triage_training.data.sampling import EpochDataset
from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.fewshot.classifier import TwoLayers
from tests import films
from tests.training.tiny import last_stage, made_up_film, run, shaded, write_catalog

LABELS = ("measles", "mumps", "rubella")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Train both stages and export the result, once for all tests."""
    folder = tmp_path_factory.mktemp("few-shot")
    catalog = write_catalog(folder / "films", LABELS, train=6)
    small = ("--size", "64", "--batch-size", "6")
    run("train", "autoencoder", catalog, folder / "first", *small, "--epochs", "2")
    run("train", "few-shot", catalog, folder / "second", *small, "--start", folder / "first", "--shots", "4")
    run("export", catalog, folder / "second", folder / "bundle")
    return folder


def test_the_classes_come_from_the_data_and_are_learned(folder):
    session = Session(Bundle.open(folder / "bundle"), device="cpu")
    rng = np.random.default_rng(1)
    answers = [session.run(made_up_film(kind, rng))["logits"].argmax() for kind in range(3)]
    assert tuple(session.manifest.labels[answer] for answer in answers) == LABELS
    assert last_stage(folder / "second")["data"]["labels"] == dict.fromkeys(LABELS, 4)


def test_the_encoder_stays_frozen(folder):
    before = torch.load(folder / "first" / "encoder.pt")["weights"]
    after = Network.load(folder / "second" / "network.pt")[0].encoder.state_dict()
    torch.testing.assert_close(before, after, rtol=0, atol=0)


def test_more_shots_than_films_are_refused(folder):
    command = ("train", "few-shot", folder / "films/films.csv", folder / "refused")
    with pytest.raises(SetupError, match="too few films: 6, and 7"):
        run(*command, "--start", folder / "first", "--shots", 7)


def test_heatmaps_match_the_grad_cam_package(folder):
    from pytorch_grad_cam import GradCAMPlusPlus
    from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget

    network, _ = Network.load(folder / "second" / "network.pt")
    film = made_up_film(1, np.random.default_rng(1))
    batch = torch.from_numpy(film)[None]
    served = Session(Bundle.open(folder / "bundle"), device="cpu").run(film)["heatmaps"]
    exact = network.head.heatmaps(network.encoder(batch))[0].detach().numpy()
    with GradCAMPlusPlus(network, [network.encoder.body[-1]]) as reference:
        reference.get_target_width_height = lambda _: (8, 8)
        expected = np.concatenate([reference(batch, [ClassifierOutputTarget(label)]) for label in range(3)])
    assert np.ptp(expected, axis=(1, 2)).min() > 0.99
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    np.testing.assert_allclose(served, expected, atol=0.05)


def test_two_layers_fold_into_one_with_the_same_logits():
    features = torch.rand(6, 50, generator=torch.Generator().manual_seed(0)) * 3
    module = TwoLayers(features, [0, 1, 2, 0, 1, 2], FewShotConfig())
    torch.testing.assert_close(
        torch.nn.functional.linear(features, **module.folded()), module.layers(module.features)
    )


@pytest.mark.parametrize(("balanced", "rare"), [(True, 20), (False, 4)])
def test_weighted_sampling_evens_the_classes(balanced, rare):
    module = TwoLayers(torch.eye(40), [0] * 36 + [1] * 4, FewShotConfig(balanced=balanced))
    draws = EpochDataset(module.example, films=40, count=40, seed=(0, 0), weights=module.weights)
    assert sum(target for _, target in draws) == rare


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_loaders_worker_draws_the_same_batches_from_a_recipe_that_cannot_be_pickled():
    draws = EpochDataset(lambda index, rng: index + rng.random(), films=6, count=6, seed=(0, 0))
    batches = [batch.tolist() for batch in draws.loader(3, workers=1, timeout=60)]
    assert batches == [[draws[index] for index in range(start, start + 3)] for start in (0, 3)]


@pytest.fixture
def shots(tmp_path):
    rng = np.random.default_rng(0)
    for name, ill in (("Shadow", True), ("not shadow", False)):
        (tmp_path / "shots" / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(shaded(rng, ill=ill)).save(tmp_path / "shots" / name / f"{number}.png")
    return tmp_path / "shots"


def test_ten_films_a_class_become_a_model_that_is_served(shots, tmp_path):
    assert "Cross-validated accuracy" in run("teach", shots, tmp_path / "shadows")
    pipeline = Pipeline(find_bundles(tmp_path / "shadows"), device="cpu")
    rng = np.random.default_rng(1)
    for label, ill in (("shadow", True), ("not_shadow", False)):
        seen = pipeline.assess(decode(films.png(shaded(rng, ill=ill))), model="shadows")
        assert seen.label == label
        (finding,) = [each for each in pipeline.assess(seen.film).findings if each.name == "shadow"]
        assert (finding.present, finding.priority) == (ill, "urgent" if ill else "routine")
        assert finding.probability == pytest.approx(seen.probabilities["shadow"], abs=0.02)
    assert seen.heatmaps["shadow"].max() > 0.99
    assert seen.model.training["data"]["labels"] == {"not_shadow": 10, "shadow": 10}


def test_a_taught_bundle_remembers_its_films_and_is_not_overwritten(shots, tmp_path):
    printed = run("teach", shots, tmp_path / "shadows", "--label", "not shadow=blur")
    assert "adds no finding" in printed  # With no healthy class, it would flag every normal film.
    bundle = Bundle.open(tmp_path / "shadows")
    assert not bundle.manifest.findings
    assert SeenFilms.of(bundle).holds(digest_files([shots / "Shadow" / "0.png"]))
    with pytest.raises(SetupError, match="--overwrite"):
        run("teach", shots, tmp_path / "shadows")


def test_a_finding_that_is_no_better_than_chance_is_refused(shots, tmp_path):
    rows = [
        f"shots/{path.parent.name}/{path.name},{int(path.stem) % 2}" for path in sorted(shots.glob("*/*"))
    ]
    (tmp_path / "list.csv").write_text("\n".join(["path,luck", *rows]))
    with pytest.raises(SetupError, match="no better than by chance"):
        run("teach", tmp_path / "list.csv", tmp_path / "luck", "--finding", "luck")
    assert not (tmp_path / "luck").exists()


def test_a_weak_finding_is_shown_but_raises_no_priority(shots, tmp_path, monkeypatch):
    monkeypatch.setattr(
        statistics, "auc", lambda *_: statistics.Estimate(value=0.7, low=0.6, high=0.8, films=20)
    )
    assert "raises no priority" in run("teach", shots, tmp_path / "shadows")
    pipeline = Pipeline(find_bundles(tmp_path / "shadows"), device="cpu")
    finding = pipeline.assess(decode((shots / "Shadow" / "0.png").read_bytes())).findings[-1]
    assert (finding.name, finding.present, finding.priority) == ("shadow", True, "routine")


def test_teaching_names_a_picture_that_the_service_would_refuse(shots, tmp_path):
    (shots / "Shadow" / "leg.png").write_bytes(films.png(films.leg()))
    with pytest.raises(SetupError, match=r"leg\.png"):
        run("teach", shots, tmp_path / "shadows")


def test_a_taught_model_cannot_replace_the_default(shots, tmp_path):
    with pytest.raises(SetupError, match="would replace"):
        run("teach", shots, tmp_path / "ssl-transfer")


def test_the_shipped_bundle_is_small():
    assert sum(file.stat().st_size for file in (SHIPPED / "generative-fsl").iterdir()) < 5 * 2**20
