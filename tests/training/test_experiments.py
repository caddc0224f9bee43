"""Each `reproduce` command from end to end, with a plan that takes seconds."""

import json
import shutil
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch.utils.data import default_collate

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog import read_catalog, select
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.engine.config import (
    AutoencoderConfig,
    ChexnetConfig,
    FewShotConfig,
    FineTuneConfig,
    SslConfig,
)
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.experiments import presets
from cxr_triage_training.experiments.chexnet import FindingsModule, load_chexnet
from cxr_triage_training.experiments.presets import Preset
from cxr_triage_training.experiments.report.formatting import verdicts
from cxr_triage_training.experiments.report.li_et_al import _beats
from cxr_triage_training.experiments.scorer import EpochScorer
from cxr_triage_training.experiments.ssl_transfer import Benchmark
from cxr_triage_training.models.encoder import Encoder, standardise
from cxr_triage_training.recipes.finetune import train_plain
from tests.films import leg, png
from tests.training.tiny import TINY_SSL, last_stage, run, shaded, write_catalog

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    """Give every architecture random weights."""
    create = timm.create_model
    monkeypatch.setattr(
        timm, "create_model", lambda name, **options: create(name, **options | {"pretrained": False})
    )


def results_in(folder, name):
    """Read one experiment's results."""
    return json.loads((folder / "results.json").read_text())[name]


def test_the_first_papers_comparison_has_every_method_and_skips_what_is_finished(tmp_path, monkeypatch):
    plan = replace(
        presets.SSL_TRANSFER[Preset.REDUCED],
        architecture="test_resnet",
        ssl=SslConfig(epochs=1, view_size=72, hidden_size=16, projection_size=8),
        fine_tuning=FineTuneConfig(epochs=1, size=32),
        shortest_epoch=8,
        label_shares=(1.0, 0.01),
        backbones=(("ResNet18", "test_resnet"), ("DenseNet201", "test_efficientnet")),
    )
    monkeypatch.setitem(presets.SSL_TRANSFER, Preset.REDUCED, plan)
    catalog = write_catalog(tmp_path / "films", train=3, foreign=2)
    runs = tmp_path / "runs"
    foreign = ("--foreign", catalog, "--foreign-only", "elsewhere")
    command = ("reproduce", "ssl-transfer", catalog, runs, *foreign)
    with pytest.raises(SetupError, match="No foreign film"):
        run(*command)
    run(*command, "--only", "home")

    results = results_in(runs, "ssl-transfer")
    page = (runs / "results.md").read_text()
    assert len(results["methods"]) == 9
    assert all(sum(map(sum, shares["1%"]["confusion"])) == 8 for shares in results["methods"].values())
    assert results["backbones"]["ResNet18"] == results["methods"]["Transfer"]["100%"]
    assert last_stage(runs / "byol" / "labels-1")["data"]["films"] == 4
    assert "| PIRL-Jigsaw |" in page
    assert "has seen no chest film" in page
    assert (runs / "figures" / "ssl-confusion.png").exists()

    shutil.rmtree(runs / "simclr" / "labels-1")
    assert run(*command, "--only", "home").count("Epoch 0:   0%") == 1
    assert results_in(runs, "ssl-transfer") == results

    with pytest.raises(SetupError, match=r"named DenseNet\. There are: ResNet18, DenseNet201"):
        run(*command, "--only", "home", "--skip", "DenseNet")
    run(*command, "--only", "home", "--skip", "DenseNet201")
    assert [*results_in(runs, "ssl-transfer")["backbones"]] == ["ResNet18"]
    assert "| DenseNet201 | not run (0.927) |" in (runs / "results.md").read_text()


def with_findings(catalog):
    """Give a catalog's COVID films an effusion and its normal ones none. For the rest it is unknown."""
    header, *rows = catalog.read_text().splitlines()
    stated = {"covid": "1,0", "normal": "0,0"}
    rows = [f"{row},{stated.get(row.split(',')[1], ',')}" for row in rows]
    catalog.write_text("\n".join([f"{header},effusion,nodule", *rows]))
    return catalog


def test_single_backbones_are_added_to_earlier_results(tmp_path, monkeypatch):
    plan = replace(
        presets.SSL_TRANSFER[Preset.REDUCED],
        fine_tuning=FineTuneConfig(epochs=1, size=32),
        chexnet=ChexnetConfig(epochs=1, size=32),
        shortest_epoch=8,
        backbones=(("ResNet50", "test_resnet"), ("ResNet101", "test_resnet"), ("CheXNet", "test_resnet")),
    )
    monkeypatch.setitem(presets.SSL_TRANSFER, Preset.REDUCED, plan)
    catalog = write_catalog(tmp_path / "films", train=3, foreign=2)
    nih = with_findings(write_catalog(tmp_path / "nih", train=3))
    runs = tmp_path / "runs"
    films = (catalog, runs, "--only", "home", "--foreign", catalog, "--foreign-only", "elsewhere")
    rows = ("--backbone", "ResNet101", "--from-scratch", "ResNet101", "--backbone", "CheXNet")
    command = ("reproduce", "ssl-transfer", *films, *rows, "--report", tmp_path, "--chexnet-films")
    with pytest.raises(SetupError, match="--report has none"):
        run(*command, nih)
    shutil.copy(DOCS / "results.json", tmp_path)
    with pytest.raises(SetupError, match="other films or another preset"):
        run(*command, nih)
    with pytest.raises(SetupError, match="a column for each finding"):
        run(*command, catalog)
    with pytest.raises(SetupError, match="is a test or foreign film"):
        run(*command, with_findings(catalog))
    assert not runs.exists()

    earlier = results_in(tmp_path, "ssl-transfer")
    home, elsewhere = (select(read_catalog(catalog), only=[name]) for name in ("home", "elsewhere"))
    earlier["data"] = Benchmark(home, elsewhere, 32).describe()
    earlier["plan"] |= {"fine_tuning": asdict(plan.fine_tuning), "shortest_epoch": 8}
    (tmp_path / "results.json").write_text(json.dumps({"ssl-transfer": earlier}))

    def add_a_row_meanwhile(_):
        earlier["backbones"]["ResNet50"] = earlier["backbones"]["ResNet18"]
        (tmp_path / "results.json").write_text(json.dumps({"ssl-transfer": earlier}))

    monkeypatch.setattr(import_module("cxr_triage_training.cli.reproduce"), "_say", add_a_row_meanwhile)
    run(*command, nih)

    results = results_in(tmp_path, "ssl-transfer")
    assert results["methods"] == earlier["methods"]
    assert results["backbones"]["ResNet50"] == earlier["backbones"]["ResNet18"]
    assert [np.sum(results["backbones"][name]["confusion"]) for name in ("ResNet101", "CheXNet")] == [8, 8]
    assert sorted(folder.name for folder in runs.iterdir()) == ["chexnet", "resnet101"]
    stages = json.loads((runs / "chexnet" / "labels-100" / "run.json").read_text())
    assert [stage["stage"] for stage in stages] == ["start", "findings", "plain"]
    assert stages[1]["data"]["labels"] == {"covid": 3, "normal": 3}
    page = (tmp_path / "results.md").read_text()
    assert "first trained on findings: effusion." in page
    assert "**ResNet101 starts from random weights**" in page


def test_chexnet_learns_nothing_from_a_finding_that_is_unknown(tmp_path):
    films = read_catalog(with_findings(write_catalog(tmp_path, ["covid", "normal"], train=1, test=0)))
    encoder = Encoder("test_resnet", pretrained=False)
    module = FindingsModule(encoder, films, ["effusion", "pneumothorax"], ChexnetConfig(size=64))
    batch = default_collate([module.example(index, np.random.default_rng(0)) for index in range(2)])
    module.loss(batch).backward()
    assert batch[1][:, 0].tolist() == [1, 0]
    assert module.head.weight.grad.any(1).tolist() == [True, False]


def test_the_papers_recipe_needs_its_own_encoder_and_says_what_that_saw(tmp_path):
    catalog = write_catalog(tmp_path / "films", foreign=3)
    out = tmp_path / "recipe"
    run("train", "ssl", catalog, tmp_path / "cross", *TINY_SSL, "--epochs", "1")
    run("train", "ssl", catalog, tmp_path / "transfer", *TINY_SSL, "--epochs", "1", "--pretrained")
    films = (catalog, out, "--only", "home", "--foreign", catalog, "--foreign-only", "elsewhere")
    command = ("reproduce", "ssl-recipe", *films, "--epochs", "1", "--size", "32", "--start")
    with pytest.raises(SetupError, match="from ImageNet weights"):
        run(*command, tmp_path / "cross")
    run(*command, tmp_path / "transfer")

    scores = results_in(out, "ssl-recipe")["scores"]
    page = (out / "results.md").read_text()
    assert "| 19, with 3 of the foreign collection |" in page
    assert f"{scores['harmonic_mean'][0]:.3f} (0.985)" in page
    assert (out / "network.pt").exists()


@pytest.mark.parametrize(
    ("rival", "verdict"), [(0.5, "Holds"), (0.84, "Too close to tell"), (1, "**Does not hold**")]
)
def test_a_claim_is_judged_by_the_interval_over_the_test_films(rival, verdict):
    matrix = [[90, 0, 10, 0], [0, 0, 0, 0], [10, 0, 90, 0], [0, 0, 0, 0]]
    ours, theirs = ({"harmonic_mean": [mean, 0], "confusion": matrix} for mean in (0.9, rival))
    assert f"| {verdict} |" in verdicts([_beats("Ours is best", ours, {"theirs": theirs})])


@pytest.mark.filterwarnings("ignore")
def test_scores_are_those_of_the_last_third_of_the_epochs(tmp_path):
    films = read_catalog(write_catalog(tmp_path, train=2, test=0))
    pixels = load_films([film.path for film in films], 32)
    scorer = EpochScorer(tmp_path, pixels, [film.label for film in films], pixels[:2])
    train_plain(
        tmp_path, films, InitialWeights.of("test_resnet"), FineTuneConfig(epochs=6, size=32), [scorer]
    )
    fifth, sixth = json.loads((tmp_path / "scores.json").read_text())
    assert scorer.summary()["auc"][0] == pytest.approx((fifth["auc"] + sixth["auc"]) / 2, abs=1e-4)
    assert sixth["foreign_called_covid"] == sixth["sensitivity"]  # The two foreign films are the COVID ones.


def test_the_second_papers_comparison_and_a_new_disease(tmp_path, monkeypatch):
    plan = replace(
        presets.GENERATIVE_FSL[Preset.REDUCED],
        autoencoder=AutoencoderConfig(epochs=1, size=32),
        classifier=FewShotConfig(size=32, epochs=4),
        baseline=FewShotConfig(size=32, epochs=1),
        baseline_architecture="test_resnet",
        fewer_shots=(3, 2),
        draws=2,
    )
    monkeypatch.setitem(presets.GENERATIVE_FSL, Preset.REDUCED, plan)
    catalog = write_catalog(tmp_path / "films", ["covid", "not_covid"], train=5)
    runs = tmp_path / "runs"
    others = write_catalog(
        tmp_path / "others", ["normal", "measles"], val=3, draw=lambda kind, rng: shaded(rng, ill=kind)
    )
    run("reproduce", "generative-fsl", catalog, runs, "--unlabelled", others, "--foreign", others)
    methods = results_in(runs, "generative-fsl")["methods"]
    assert [*methods] == ["Deep-COVID", "All shots", "All shots, balanced", "5 shots", "3 shots", "2 shots"]
    assert [draw["auc"][0] for draw in methods["3 shots"]] == [1, 1]
    assert (
        last_stage(runs / "3-shots-0")["data"]["listing"] != last_stage(runs / "3-shots-1")["data"]["listing"]
    )
    assert (runs / "autoencoder" / "reconstructions.png").exists()

    options = ("--autoencoder", runs / "autoencoder", "--shots", "2", "--draws", "2", "--report", runs)
    with pytest.raises(SetupError, match="each need films of home, and others"):
        run("reproduce", "new-disease", others, "--disease", "home", *options)
    (others.parent / "8.png").write_bytes(png(leg()))  # One of the four test films.
    run("reproduce", "new-disease", others, "--disease", "measles", *options)
    results = results_in(runs, "new-disease")
    assert results["data"]["test"]["films"] == 3
    assert [draw["auc"] for draws in results["methods"].values() for draw in draws] == [1] * 4
    assert (runs / "results.md").read_text().count("has not been run") == 2


def test_chexnet_weights_give_the_features_that_they_give_in_torchvision(tmp_path):
    theirs = torchvision.models.densenet121(num_classes=14).eval()
    old_names = {
        f"module.densenet121.{k.replace('.norm1.', '.norm.1.')}": v for k, v in theirs.state_dict().items()
    }
    torch.save({"state_dict": old_names}, tmp_path / "model.pth.tar")
    films = torch.randint(256, (1, 32, 32), dtype=torch.uint8)
    ours = load_chexnet(tmp_path / "model.pth.tar").encoder().eval()(films)
    expected = theirs.features(standardise(films).expand(-1, 3, -1, -1)).relu()
    torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)

    (tmp_path / "other.pth").write_text("Not weights")
    with pytest.raises(SetupError, match="does not hold the weights"):
        load_chexnet(tmp_path / "other.pth")


def test_every_backbone_has_published_weights():
    assert all(timm.get_pretrained_cfg(name).has_weights for name in presets.BACKBONES.values())


def test_the_results_page_is_generated_from_the_results_file(tmp_path):
    shutil.copy(DOCS / "results.json", tmp_path)
    run("reproduce", "report", tmp_path)
    assert (tmp_path / "results.md").read_text("utf-8") == (DOCS / "results.md").read_text("utf-8")
