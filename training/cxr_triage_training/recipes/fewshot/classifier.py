"""In the few-shot stage, linear layers learn from the features of a frozen encoder."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from tqdm import tqdm

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import classes_of, stratified
from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.engine.runs import NETWORK, InitialWeights, Run
from cxr_triage_training.engine.trainer import TrainingModule, fit
from cxr_triage_training.models.autoencoder import AUTOENCODER
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.fewshot.autoencoder import rms_prop

_BATCH = 4


class FrozenEncoder:
    """This encoder no longer learns, so each film need pass through it only once."""

    def __init__(self, start: InitialWeights, size: int) -> None:
        self.start = start
        self.size = size
        self._features: dict[Path, Tensor] = {}

    @cached_property
    def encoder(self) -> Encoder:
        """The encoder itself, which is built on first use."""
        with torch.random.fork_rng([]):  # Whichever run asks first, every run draws the same numbers.
            return self.start.encoder().eval()

    @torch.no_grad()
    def features(self, films: Sequence[Record]) -> list[Tensor]:
        """Return a row for each film, as the linear layer of a network on this encoder takes them."""
        paths = [film.path for film in films if film.path not in self._features]
        pixels = torch.from_numpy(load_films(paths, self.size))
        for first in tqdm(range(0, len(paths), _BATCH), "Encoding films", leave=False, disable=None):
            maps = self.encoder(pixels[first : first + _BATCH])
            rows = maps.flatten(1) if self.encoder.architecture == AUTOENCODER else maps.mean((2, 3))
            self._features.update(zip(paths[first : first + _BATCH], rows, strict=True))
        return [self._features[film.path] for film in films]

    @torch.no_grad()
    def probabilities(self, network: Network, films: Sequence[Record], label: str) -> NDArray[np.float64]:
        """Return each film's probability of one label, by a network that has this encoder."""
        logits = torch.stack([network.head.linear(row) for row in self.features(films)])
        return logits.double().softmax(1)[:, network.labels.index(label)].numpy()


class OneLayer(TrainingModule):
    """This trains the last layer alone, as Deep-COVID does (Minaee et al. 2020)."""

    config: FewShotConfig

    def __init__(self, features: Tensor, targets: list[int], config: FewShotConfig) -> None:
        weights = 1 / np.bincount(targets)[targets] if config.balanced else None
        super().__init__(config, films=len(targets), weights=weights)
        self.features = features
        self.targets = targets
        self.layers = self.build(features.shape[1], max(targets) + 1)

    def build(self, features: int, classes: int) -> nn.Sequential:
        """Build the layers that learn."""
        return nn.Sequential(nn.Linear(features, classes))

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Return Adam."""
        return torch.optim.Adam(parameters, self.config.learning_rate, weight_decay=self.config.weight_decay)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Tensor, int]:
        """Return one film's features, and its class's index."""
        return self.features[index], self.targets[index]

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Return the cross-entropy."""
        return cross_entropy(self.layers(batch[0]), batch[1])

    def folded(self) -> dict[str, Tensor]:
        """Return the state of one linear layer that gives the same logits from the raw features."""
        return self.layers[0].state_dict()


class TwoLayers(OneLayer):
    """Kadam and Vaidya put no activation between their layers, so the two fold into one.

    The features are centred and scaled to a length of about one. There are 131,072 at 256 pixels, and
    RMSprop moves every weight by about the learning rate, so each step would throw raw ones' logits far.
    """

    def __init__(self, features: Tensor, targets: list[int], config: FewShotConfig) -> None:
        self.centre = features.mean(0)
        self.scale = float(features.var(0).sum().sqrt()) or 1.0
        super().__init__((features - self.centre).div_(self.scale), targets, config)

    def build(self, features: int, classes: int) -> nn.Sequential:
        """Build two layers with 128 units between them."""
        return nn.Sequential(nn.Linear(features, 128), nn.Linear(128, classes))

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Return RMSprop."""
        return rms_prop(parameters, self.config)

    @torch.no_grad()
    def folded(self) -> dict[str, Tensor]:
        """Multiply the two layers, and the centring and scaling, into one."""
        first, second = (layer.state_dict()["weight"] for layer in self.layers)
        return {"weight": second @ first / self.scale, "bias": self.layers(-self.centre / self.scale)}


def draw_shots(films: Sequence[Record], shots: int, seed: int) -> list[Record]:
    """Draw `shots` films of each class, without replacement."""
    label, fewest = Counter(film.label for film in films).most_common()[-1]
    if fewest < shots:
        raise SetupError("too_few_films", f"{label} has too few films: {fewest}, and {shots} are needed.")
    return stratified(films, lambda _: shots, seed)


def train_few_shot(
    folder: Path,
    films: Sequence[Record],
    frozen: FrozenEncoder,
    config: FewShotConfig,
    layers: type[OneLayer] = TwoLayers,
) -> Network:
    """Train a classifier into `folder`, unless that run is finished, and return it."""
    films = draw_shots(films, config.shots, config.seed) if config.shots else films
    classes = classes_of(films)
    run = Run(folder, "few-shot", frozen.start, config, films)
    if not run.finished:
        targets = [classes.index(film.label) for film in films]
        module = layers(torch.stack(frozen.features(films)), targets, config)
        fit(module)
        network = Network(frozen.encoder, classes, input_size=frozen.size)
        network.head.linear.load_state_dict(module.folded())
        run.finish_network(network)
    return Network.load(folder / NETWORK)[0]
