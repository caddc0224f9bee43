"""Fine-tuning trains the whole network on cross-entropy, as Li et al. do."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lightning import Callback
from torch import Tensor
from torch.nn.functional import cross_entropy

from cxr_triage.imaging import Grey
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import RULED_OUT
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import classes_of, stratified
from cxr_triage_training.data.augmentations import random_crop
from cxr_triage_training.engine.config import FineTuneConfig
from cxr_triage_training.engine.runs import InitialWeights, Run
from cxr_triage_training.engine.trainer import TrainingModule, fit
from cxr_triage_training.models.network import Network


class FineTuneModule(TrainingModule):
    """This trains a classifier on random crops of labelled films."""

    def __init__(self, network: Network, films: Sequence[Record], config: FineTuneConfig) -> None:
        super().__init__(config, films=len(films))
        self.network = network
        self.targets = [network.labels.index(film.label) for film in films]
        self.pixels = load_films([film.path for film in films], config.size)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Grey, int]:
        """Return a crop of one film, and its class's index."""
        view = random_crop(self.pixels[index], rng, self.network.input_size, smallest=0.7)
        return view, self.targets[index]

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Return the cross-entropy."""
        return cross_entropy(self.network(batch[0]), batch[1])


def fully_labelled(films: Sequence[Record]) -> list[Record]:
    """Drop the films whose label only rules classes out, unless it is one class of a binary task."""
    named = [film for film in films if film.label not in RULED_OUT]
    return named if len({film.label for film in named}) > 1 else list(films)


def train_plain(
    folder: Path,
    films: Sequence[Record],
    start: InitialWeights,
    config: FineTuneConfig,
    callbacks: Sequence[Callback] = (),
    **more: str,
) -> None:
    """Train a classifier into `folder`, unless that run is finished.

    `more` is recorded with the options, and like them it must not change when the run is resumed.
    """
    films = stratified(fully_labelled(films), lambda n: max(1, round(n * config.label_share)), config.seed)
    classes = classes_of(films)
    run = Run(folder, "plain", start, config, films, **more)
    if run.finished:
        return
    network = Network(start.encoder(), classes, input_size=config.size)
    fit(FineTuneModule(network, films, config), folder, callbacks)
    run.finish_network(network)
