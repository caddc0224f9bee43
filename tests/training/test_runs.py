"""The `train` and `export` commands: what a run records, and how it survives."""

import json
import subprocess
import sys
import time

import pytest
import torch

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network
from tests.server import COMMAND
from tests.training.tiny import TINY, TINY_SSL, last_stage, run, write_catalog


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    """Write the films that these tests share."""
    return write_catalog(tmp_path_factory.mktemp("films"), val=10, foreign=2)


def weights(folder):
    """Load the weights of a run's encoder."""
    return Encoder.load(folder / "encoder.pt").state_dict()


def test_every_layer_of_a_random_encoder_learns_from_the_first_step():
    encoder = Encoder("test_resnet", pretrained=False)
    encoder(torch.randint(256, (2, 64, 64))).square().mean().backward()
    assert all(parameter.grad.any() for parameter in encoder.parameters())


@pytest.mark.parametrize(("has_bfloat16", "expected"), [(False, torch.float32), (True, torch.bfloat16)])
def test_a_cpu_trains_in_bfloat16_only_if_it_has_it(catalog, tmp_path, monkeypatch, has_bfloat16, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    computed = set()

    def note_type(layer, given, made):
        if isinstance(layer, torch.nn.Conv2d):
            computed.add(made.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note_type):
        run("train", "plain", catalog, tmp_path, *TINY, "--epochs", "1", "--size", "64")
    assert computed == {expected}


def test_a_folder_that_cannot_be_written_is_named(catalog):
    with pytest.raises(SetupError, match=r"Cannot use .*films\.csv"):
        run("train", "plain", catalog, catalog / "run", *TINY)


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(catalog, tmp_path):
    command = ("train", "ssl", *TINY_SSL, "--epochs", "10", catalog)
    killed = tmp_path / "killed"
    with subprocess.Popen(
        [*COMMAND, *command, killed], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as job:
        while job.poll() is None and not (killed / "checkpoint.ckpt").exists():
            time.sleep(0.01)
        job.kill()
        assert job.stderr.read() == b""
    assert not (killed / "encoder.pt").exists()

    with pytest.raises(SetupError, match="seed was 0"):
        run(*command, killed, "--seed", "1")
    assert "Epoch 0:" not in run(*command, killed)
    assert "Epoch 0:" in run(*command, tmp_path / "unbroken")
    torch.testing.assert_close(weights(killed), weights(tmp_path / "unbroken"), rtol=0, atol=0)


def test_a_finished_run_is_left_alone_and_records_its_train_films(catalog, tmp_path):
    command = ("train", "ssl", catalog, tmp_path, *TINY_SSL, "--epochs", "1")
    run(*command, "--without", "Elsewhere")
    assert "Epoch" not in run(*command, "--without", "Elsewhere")
    assert last_stage(tmp_path)["data"]["collections"] == {"home": 16}
    with pytest.raises(SetupError, match="other data"):
        run(*command)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--without", "elswhere"), "No collection, site or label is named elswhere"),
        (("--start", "runs/missing"), "neither a finished run"),
        (("--only", "covid"), "needs two classes"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(catalog, tmp_path, options, message):
    with pytest.raises(SetupError, match=message):
        run("train", "plain", catalog, tmp_path / "run", *TINY, *options)
    assert not (tmp_path / "run").exists()


def test_weights_that_cannot_be_downloaded_are_named(catalog, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", tmp_path / "empty")
    with pytest.raises(SetupError, match=r"weights of resnet50\.tv_in1k"):
        run("train", "plain", catalog, tmp_path / "run")


def test_plain_fine_tuning_takes_a_stratified_share_of_the_labels(catalog, tmp_path):
    run("train", "plain", catalog, tmp_path, *TINY, "--epochs", "1", "--size", "32", "--label-share", "0.5")
    labels = last_stage(tmp_path)["data"]["labels"]
    assert labels == {"covid": 2, "lung_opacity": 2, "normal": 3, "viral_pneumonia": 2}
    assert Network.load(tmp_path / "network.pt")[0].labels == tuple(labels)


def test_three_stages_become_a_bundle_that_triages(catalog, tmp_path):
    refuse = write_catalog(tmp_path / "refuse", ["lateral", "limb"])
    ssl = tmp_path / "ssl"
    robust = tmp_path / "robust"
    folder = tmp_path / "own-model"
    run("train", "ssl", catalog, ssl, *TINY_SSL, "--epochs", "1", "--method", "byol")
    options = ("--start", ssl, "--epochs", "2", "--sizes", "64", "--sizes", "96", "--spoiled", "0.1")
    left_out = ("--without", "limb", "--without", "elsewhere")
    run("train", "robust", catalog, robust, "--refuse", refuse, *options, *left_out)
    output = run("export", catalog, robust, folder, "--frontal-from", "0")

    manifest = Bundle.open(folder).manifest
    start, first, second = manifest.training["stages"]
    assert (start["weights"], first["method"], second["spoiled"]) == ("random", "byol", 0.1)
    assert second["to_refuse"]["labels"] == {"lateral": 4}
    assert (manifest.name, manifest.input_size, manifest.thresholds.frontal_from) == ("own-model", 96, 0)
    assert manifest.calibration.offsets
    assert manifest.figures["int8"].items() >= {"films": 40, "activations": "int8"}.items()
    assert "Too few films are outlined to fit stat_from" in output
    assert tmp_path.name not in json.dumps(manifest.training) + (folder / "README.md").read_text()


WORKER = """
import os, sys, torch
from cxr_triage.cli.commands import cli
from cxr_triage_training.recipes.ssl import recipe

def fit(stage, folder, fit=recipe.fit):
    seen, example = [], stage.example
    stage.example = lambda index, rng: seen.append(index) or example(index, rng)
    fit(stage, folder)
    torch.save((seen, list(stage.parameters())), folder / f"process-{os.environ['RANK']}")

recipe.fit = fit
for method in ("simclr", "pirl-jigsaw"):
    cli([*sys.argv[2:], f"{sys.argv[1]}/{method}", "--method", method], standalone_mode=False)
"""


def test_two_processes_share_the_films_and_agree_on_the_weights(catalog, tmp_path):
    (tmp_path / "worker.py").write_text(WORKER)
    launch = (sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1")
    command = ("train", "ssl", *TINY_SSL, "--epochs", "1", "--only", "home", catalog)
    subprocess.run(
        [*launch, "--nproc-per-node", "2", "--", tmp_path / "worker.py", tmp_path, *command],
        check=True,
        timeout=300,
    )
    for folder in (tmp_path / "simclr", tmp_path / "pirl-jigsaw"):
        (first_films, first), (second_films, second) = (torch.load(folder / f"process-{n}") for n in (0, 1))
        assert sorted(first_films + second_films) == list(range(16))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
        torch.testing.assert_close(next(iter(weights(folder).values())), first[0])
