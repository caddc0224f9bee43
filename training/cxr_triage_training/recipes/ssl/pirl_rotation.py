"""PIRL whose puzzle is the view turned by a random number of right angles."""

import numpy as np
from torch import nn

from cxr_triage.imaging import Grey
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.pirl import Pirl


class PirlRotation(Pirl):
    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        self.solver = self.projected(nn.Linear(encoder.channels[-1], config.projection_size))

    def puzzle(self, view: Grey, rng: np.random.Generator) -> Grey:
        return np.ascontiguousarray(np.rot90(view, int(rng.integers(4))))
