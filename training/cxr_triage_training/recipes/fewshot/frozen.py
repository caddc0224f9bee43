"""An encoder that no longer learns, so that each film need pass through it only once."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.models.autoencoder import AUTOENCODER
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network

_BATCH = 4


class Frozen:
    def __init__(self, start: InitialWeights, size: int) -> None:
        self.start, self.size = start, size
        self._features: dict[Path, Tensor] = {}

    @cached_property
    def encoder(self) -> Encoder:
        with torch.random.fork_rng([]):  # Whichever run asks first, every run draws the same numbers.
            return self.start.encoder().eval()

    @torch.no_grad()
    def features(self, films: Sequence[Record]) -> list[Tensor]:
        """A row a film, as the linear layer of a network on this encoder takes them."""
        paths = [film.path for film in films if film.path not in self._features]
        pixels = torch.from_numpy(load_films(paths, self.size))
        for first in tqdm(range(0, len(paths), _BATCH), "Encoding films", leave=False, disable=None):
            maps = self.encoder(pixels[first : first + _BATCH])
            rows = maps.flatten(1) if self.encoder.architecture == AUTOENCODER else maps.mean((2, 3))
            self._features.update(zip(paths[first : first + _BATCH], rows, strict=True))
        return [self._features[film.path] for film in films]

    @torch.no_grad()
    def probabilities(self, network: Network, films: Sequence[Record], label: str) -> NDArray[np.float64]:
        """Of one label for each film, by a network that has this encoder."""
        logits = torch.stack([network.head.linear(row) for row in self.features(films)])
        return logits.double().softmax(1)[:, network.labels.index(label)].numpy()
