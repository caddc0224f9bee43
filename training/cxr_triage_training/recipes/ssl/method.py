"""What the self-supervised methods share."""

from typing import Any

import numpy as np
from torch import nn

from cxr_triage.imaging import Grey
from cxr_triage_training.data.augmentations import ssl_view
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.engine.trainer import TrainingModule
from cxr_triage_training.models.encoder import Encoder


class Method(TrainingModule):
    """Trains `encoder` on unlabelled films, from two random views of each."""

    config: SslConfig

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(config, films=len(films))
        self.encoder, self.films = encoder, films

    def example(self, index: int, rng: np.random.Generator) -> Any:
        return [ssl_view(self.films[index], rng, self.config.view_size) for _ in range(2)]

    def projected(self, head: nn.Module) -> nn.Sequential:
        """The encoder, pooled, with `head` on top."""
        return nn.Sequential(self.encoder, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
