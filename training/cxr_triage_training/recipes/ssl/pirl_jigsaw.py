"""PIRL whose puzzle is nine shuffled patches, each encoded alone."""

import numpy as np
from torch import nn

from cxr_triage.imaging import Grey
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.pirl import Pirl


class PirlJigsaw(Pirl):
    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        size = config.projection_size
        each_patch = self.projected(nn.Linear(encoder.channels[-1], size))
        self.solver = nn.Sequential(
            nn.Flatten(0, 1), each_patch, nn.Unflatten(0, (-1, 9)), nn.Flatten(), nn.Linear(9 * size, size)
        )

    def puzzle(self, view: Grey, rng: np.random.Generator) -> Grey:
        """A patch is three quarters of its cell, as in the paper, so that edges do not betray the order."""
        cell = len(view) // 3
        side = cell * 3 // 4
        cells = np.stack(np.divmod(rng.permutation(9), 3), 1)
        corners = cells * cell + rng.integers(cell - side + 1, size=(9, 2))
        return np.stack([view[top : top + side, left : left + side] for top, left in corners])
