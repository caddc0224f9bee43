"""CheXNet is a DenseNet121 that has learned the NIH's findings. We train one, or load the user's."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.data.augmentations import random_crop
from cxr_triage_training.engine.config import ChexnetConfig
from cxr_triage_training.engine.runs import InitialWeights, Run, checksum
from cxr_triage_training.engine.trainer import TrainingModule, fit
from cxr_triage_training.models.encoder import Encoder

STAGE = "findings"


class FindingsModule(TrainingModule):
    """This trains an encoder to say of each finding whether a film shows it."""

    config: ChexnetConfig

    def __init__(
        self, encoder: Encoder, films: Sequence[Record], findings: Sequence[str], config: ChexnetConfig
    ) -> None:
        super().__init__(config, films=len(films))
        self.encoder = encoder
        self.head = nn.Linear(encoder.channels[-1], len(findings))
        self.pixels = load_films([film.path for film in films], config.size)
        stated = [[film.findings.get(name, np.nan) for name in findings] for film in films]
        self.targets = np.array(stated, np.float32)

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Return Adam."""
        rate = self.config.learning_rate
        return torch.optim.Adam(parameters, rate, weight_decay=self.config.weight_decay, fused=True)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Grey, NDArray[np.float32]]:
        """Return a crop of one film, and 1, 0 or NaN for each finding: present, absent or unknown."""
        return random_crop(self.pixels[index], rng, self.config.size, smallest=0.7), self.targets[index]

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Return the binary cross-entropy of the findings that are known."""
        films, targets = batch
        logits = self.head(self.encoder(films).mean((2, 3))).float()
        known = ~targets.isnan()
        return binary_cross_entropy_with_logits(logits[known], targets[known])


def learnable_findings(films: Sequence[Record]) -> list[str]:
    """Name the findings that some of the films show and others do not."""
    stated = {pair for film in films for pair in film.findings.items()}
    both = {name for name, present in stated if present and (name, False) in stated}
    findings = sorted(both - {"abnormal"})  # That one only sums up the others.
    if not findings:
        message = "CheXNet needs a catalog with a column for each finding, and films with and without it."
        raise SetupError("no_findings", message)
    return findings


def train_chexnet(
    folder: Path, films: Sequence[Record], start: InitialWeights, config: ChexnetConfig
) -> None:
    """Train an encoder on the films' findings into `folder`, unless that run is finished."""
    findings = learnable_findings(films)
    films = [film for film in films if film.findings.keys() & findings]
    run = Run(folder, STAGE, start, config, films, findings=findings)
    if run.finished:
        return
    module = FindingsModule(start.encoder(), films, findings, config)
    fit(module, folder)
    run.finish_encoder(module.encoder)


def load_chexnet(file: Path) -> InitialWeights:
    """Load the state of torchvision's DenseNet121, under any prefix and perhaps inside `state_dict`."""
    history = [{"stage": "start", "architecture": _read(file).architecture, "weights": checksum(file)}]
    return InitialWeights(history, lambda: _read(file))


def _read(file: Path) -> Encoder:
    encoder = Encoder("densenet121", pretrained=False)
    try:
        saved = torch.load(file, map_location="cpu")
        # Early versions of torchvision wrote `norm.1` for `norm1`.
        weights = {
            "features_" + re.sub(r"(norm|conv)\.(\d)\.", r"\1\2.", name.partition("features.")[2]): tensor
            for name, tensor in saved.get("state_dict", saved).items()
            if "features." in name
        }
        weights["features_conv0.weight"] = weights["features_conv0.weight"].sum(1, keepdim=True)
        encoder.body.load_state_dict(weights)
    except (pickle.UnpicklingError, EOFError, KeyError, RuntimeError) as error:
        raise SetupError("bad_weights", f"{file} does not hold the weights of a DenseNet121.") from error
    return encoder
