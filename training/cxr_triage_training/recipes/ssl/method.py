"""What the self-supervised methods share."""

from typing import Any

import numpy as np
from torch import nn

from cxr_triage.imaging import Grey
from cxr_triage_training.data.views import ssl_view
from cxr_triage_training.engine.schedules import SslSchedule
from cxr_triage_training.engine.trainer import Stage
from cxr_triage_training.models.encoder import Encoder


class Method(Stage):
    """Trains `encoder` on unlabelled films, from two random views of each."""

    schedule: SslSchedule

    def __init__(self, encoder: Encoder, films: Grey, schedule: SslSchedule) -> None:
        super().__init__(schedule, films=len(films))
        self.encoder, self.films = encoder, films

    def example(self, index: int, rng: np.random.Generator) -> Any:
        return [ssl_view(self.films[index], rng, self.schedule.view_size) for _ in range(2)]

    def projected(self, head: nn.Module) -> nn.Sequential:
        """The encoder, pooled, with `head` on top."""
        return nn.Sequential(self.encoder, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)
