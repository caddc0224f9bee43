"""In PIRL (Misra and van der Maaten 2020), a film and a puzzle made of it pick out that film's memory."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, one_hot, softplus

from cxr_triage.imaging import Grey, square
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.siamese import SslModule

TEMPERATURE = 0.07


def nce_loss(queries: Tensor, memory: Tensor, indices: Tensor) -> Tensor:
    """Compute equations 3 and 4 on unit vectors. The memories of all other films are the negatives."""
    with torch.autocast(queries.device.type, enabled=False):
        scores = queries @ memory.T / TEMPERATURE
    own = one_hot(indices, len(memory)).bool()
    log_odds = scores - scores.masked_fill(own, -torch.inf).logsumexp(1, keepdim=True)
    return softplus(log_odds.where(~own, -log_odds)).sum(1).mean()


class Pirl(SslModule):
    """A subclass says how a view becomes a puzzle, and sets `solver` to the network that reads one."""

    memory: Tensor
    solver: nn.Module

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        self.online = self.projected(nn.Linear(encoder.channels[-1], config.projection_size))
        self.register_buffer("memory", torch.zeros(len(films), config.projection_size))

    def puzzle(self, view: Grey, rng: np.random.Generator) -> Grey:
        """Make a puzzle of a view."""
        raise NotImplementedError

    def example(self, index: int, rng: np.random.Generator) -> Any:
        """Return the film's index, one view of it, and a puzzle made of another."""
        first, second = super().example(index, rng)
        return index, first, self.puzzle(second, rng)

    @torch.no_grad()
    def on_train_start(self) -> None:
        """Fill the memory. Begun at random, it would make every target of the first epoch noise."""
        if self.global_step:
            return
        for indices in torch.arange(len(self.films)).split(self.config.batch_size):
            views = np.stack([square(self.films[index], self.config.view_size) for index in indices.tolist()])
            with self.trainer.precision_plugin.forward_context():
                self.memory[indices] = normalize(self.online(torch.from_numpy(views).to(self.device)).float())

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Hold the views and the puzzles to the memory, and then update it."""
        indices, views, puzzles = batch
        plain = normalize(self.online(views).float())
        puzzled = normalize(self.solver(puzzles).float())
        memory = self.memory.clone()
        self._remember(indices, plain.detach())
        return (nce_loss(puzzled, memory, indices) + nce_loss(plain, memory, indices)) / 2  # Equation 5

    def _remember(self, indices: Tensor, vectors: Tensor) -> None:
        """Average each new vector with its memory, for the films that any process has just seen."""
        gathered: Any = self.all_gather((indices, vectors))
        indices = gathered[0].flatten()
        vectors = gathered[1].flatten(0, -2)
        self.memory[indices] = normalize(self.memory[indices] + vectors)


class PirlJigsaw(Pirl):
    """Here the puzzle is nine shuffled patches, each encoded alone."""

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        size = config.projection_size
        each_patch = self.projected(nn.Linear(encoder.channels[-1], size))
        self.solver = nn.Sequential(
            nn.Flatten(0, 1), each_patch, nn.Unflatten(0, (-1, 9)), nn.Flatten(), nn.Linear(9 * size, size)
        )

    def puzzle(self, view: Grey, rng: np.random.Generator) -> Grey:
        """Cut a patch from each cell, small enough that its edges do not betray the order."""
        cell = len(view) // 3
        side = cell * 3 // 4
        cells = np.stack(np.divmod(rng.permutation(9), 3), 1)
        corners = cells * cell + rng.integers(cell - side + 1, size=(9, 2))
        return np.stack([view[top : top + side, left : left + side] for top, left in corners])


class PirlRotation(Pirl):
    """Here the puzzle is the view turned by a random number of right angles."""

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        self.solver = self.projected(nn.Linear(encoder.channels[-1], config.projection_size))

    def puzzle(self, view: Grey, rng: np.random.Generator) -> Grey:
        """Turn a view."""
        return np.ascontiguousarray(np.rot90(view, int(rng.integers(4))))
