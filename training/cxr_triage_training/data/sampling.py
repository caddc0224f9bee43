"""An epoch is a list of seeded draws, so that a resumed run sees what an unbroken one would."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

type Example = Callable[[int, np.random.Generator], Any]
"""This makes a training example from a film's index and a source of randomness."""


class EpochDataset(Dataset[Any]):
    """One epoch of `count` examples: shuffled passes over the films, or picks in proportion to `weights`."""

    def __init__(
        self,
        example: Example,
        *,
        films: int,
        count: int,
        seed: tuple[int, int],
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.example = example
        self.seed = seed
        rng = np.random.default_rng(seed)
        shares = np.cumsum(np.ones(films) if weights is None else weights)
        # Evenly spaced picks give each film its expected number of turns, to within one.
        picks = (np.arange(count) + rng.random()) / count * shares[-1]
        self.order = rng.permutation(np.searchsorted(shares, picks, side="right"))

    def __len__(self) -> int:
        return len(self.order)

    def __getitem__(self, index: int) -> Any:
        return self.example(int(self.order[index]), np.random.default_rng((*self.seed, index + 1)))

    def loader(self, batch_size: int, *, workers: int, **options: Any) -> DataLoader[Any]:
        """Batch the examples in `workers` processes, or with 0 in this one. `options` go to the DataLoader.

        On Linux the workers are forked, so that they share the films. Python's default, a fork server, would
        pickle the films and the whole recipe for each worker in each epoch.
        """
        start = "fork" if workers and sys.platform == "linux" else None
        return DataLoader(self, batch_size, num_workers=workers, multiprocessing_context=start, **options)
