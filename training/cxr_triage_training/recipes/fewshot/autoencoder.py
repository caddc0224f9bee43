"""In the generative stage, an encoder learns chest films by having them rebuilt from its feature map."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib.image import imsave
from torch import Tensor
from torch.nn.functional import mse_loss

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.data.augmentations import tilted_view
from cxr_triage_training.engine.config import AutoencoderConfig
from cxr_triage_training.engine.runs import InitialWeights, Run, write_on_first_process
from cxr_triage_training.engine.trainer import TrainingModule, fit
from cxr_triage_training.models.autoencoder import AUTOENCODER, Blocks, decoder
from cxr_triage_training.models.encoder import Encoder, standardise

RECONSTRUCTIONS = "reconstructions.png"


def rms_prop(parameters: list[torch.nn.Parameter], config: AutoencoderConfig) -> torch.optim.Optimizer:
    """Return the optimiser that both of the paper's stages use."""
    return torch.optim.RMSprop(parameters, config.learning_rate, weight_decay=config.weight_decay)


class Autoencoder(TrainingModule):
    """This trains the encoder and the decoder of Kadam and Vaidya (2021) together."""

    config: AutoencoderConfig

    def __init__(self, encoder: Encoder, films: Grey, config: AutoencoderConfig) -> None:
        super().__init__(config, films=len(films))
        self.encoder = encoder
        self.decoder = decoder()
        self.films = films

    def forward(self, films: Tensor) -> Tensor:
        """Rebuild the films, in standardised form."""
        return torch.as_tensor(self.decoder(self.encoder(films))).float()

    def optimizer(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        """Return RMSprop."""
        return rms_prop(parameters, self.config)

    def example(self, index: int, rng: np.random.Generator) -> Grey:
        """Make a tilted view of one film."""
        return tilted_view(self.films[index], rng)

    def loss(self, batch: Tensor) -> Tensor:
        """Return the mean squared error of the rebuilt films."""
        return mse_loss(self(batch), standardise(batch))

    @torch.no_grad()
    def draw(self, path: Path) -> None:
        """Save a picture of six films above their reconstructions."""
        films = torch.from_numpy(self.films[np.linspace(0, len(self.films) - 1, 6, dtype=int)])
        rows = [np.hstack(list(row[:, 0].numpy())) for row in (standardise(films), self(films))]
        imsave(path, np.vstack(rows), cmap="gray", vmin=-2.5, vmax=2.5, format="png")


def train_autoencoder(folder: Path, films: Sequence[Record], config: AutoencoderConfig) -> None:
    """Train the autoencoder into `folder`, unless that run is finished."""
    if config.size % Blocks.STRIDE:
        raise SetupError("bad_option", f"The film size must be a multiple of {Blocks.STRIDE}.")
    start = InitialWeights.of(AUTOENCODER, pretrained=False)
    run = Run(folder, "autoencoder", start, config, films)
    if run.finished:
        return
    module = Autoencoder(start.encoder(), load_films([film.path for film in films], config.size), config)
    fit(module, folder)
    write_on_first_process(folder / RECONSTRUCTIONS, module.draw)
    run.finish_encoder(module.encoder)
