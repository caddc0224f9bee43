"""The one training loop: each stage of each recipe is a `TrainingModule`, and `fit` runs it."""

import math
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import Callback, ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.exceptions import SIGTERMException
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader

from cxr_triage.cores import usable_cores
from cxr_triage_training.data.sampling import EpochDataset
from cxr_triage_training.engine.config import TrainConfig

CHECKPOINT = "checkpoint.ckpt"


class TrainingModule(lightning.LightningModule):
    """A subclass says what a training example is, and what the loss of a batch of them is.

    `films` is how many there are to draw from, and `weights` how often each is drawn, if not equally.
    """

    def __init__(
        self, config: TrainConfig, *, films: int, weights: NDArray[np.float64] | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.film_count = films
        self.weights = weights

    def example(self, index: int, rng: np.random.Generator) -> Any:
        """Make one example from the film at `index`. All its randomness must come from `rng`."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        """Return the loss of a batch of examples."""
        raise NotImplementedError

    def optimizer(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        """Return the optimiser. Unless a recipe says otherwise, it is SGD with momentum."""
        rate = self.config.learning_rate
        decay = self.config.weight_decay
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay, fused=True)

    def lr_factor(self, progress: float) -> float:
        """Scale the learning rate as `progress` runs from 0 to 1: a short warm-up, then a cosine to zero."""
        return min(1, 0.05 + progress / 0.05) * (1 + math.cos(math.pi * progress)) / 2

    def train_dataloader(self) -> DataLoader[Any]:
        """Return this epoch's batches, which depend only on the seed and the epoch."""
        count = self.config.films_per_epoch or self.film_count
        seed = (self.config.seed, self.current_epoch)
        draws = EpochDataset(
            self.example, films=self.film_count, count=count, seed=seed, weights=self.weights
        )
        on_gpu = self.device.type == "cuda"
        return draws.loader(
            min(self.config.batch_size, count) // self.trainer.world_size,
            workers=min(16, usable_cores() // self.trainer.num_devices) if on_gpu else 0,
            drop_last=True,
            pin_memory=on_gpu,
        )

    def training_step(self, batch: Any) -> Tensor:
        """Compute and log the loss of one batch."""
        loss = self.loss(batch)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> Any:
        """Give Lightning the optimiser, with a learning rate that changes at each step."""
        optimizer = self.optimizer([p for p in self.parameters() if p.requires_grad])
        steps = self.trainer.estimated_stepping_batches
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.lr_factor(step / steps))
        return [optimizer], [{"scheduler": rates, "interval": "step"}]


def choose_precision() -> Literal["bf16-mixed", "32-true"]:
    """Choose bfloat16 only where the hardware has it. Emulated, it is many times slower than float32."""
    if torch.cuda.is_available():
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = torch.cpu._is_avx512_bf16_supported()
    return "bf16-mixed" if is_native else "32-true"


def is_first_process() -> bool:
    """Say whether this is the process that writes files and messages in a distributed run."""
    return os.environ.get("RANK", "0") == "0"


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file that appears complete or not at all, whenever the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write(partial := path.with_suffix(".partial"))
    partial.replace(path)


class _AtomicCheckpoints(TorchCheckpointIO):
    """Lightning's own checkpoints go through the temporary folder, so a kill can leave half of one."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        write_atomically(Path(path), lambda partial: torch.save(checkpoint, partial))


def fit(module: TrainingModule, folder: Path | None = None, callbacks: Sequence[Callback] = ()) -> None:
    """Train `module`, going on from the checkpoint in `folder`. Without a folder, nothing is saved.

    Under `torchrun` each process trains on one device, and on its share of each batch.
    """
    processes = int(os.environ.get("WORLD_SIZE", 1))
    local = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    on_gpu = torch.cuda.is_available()
    checkpoint = folder / CHECKPOINT if folder else None
    savers = [ModelCheckpoint(folder, checkpoint.stem, enable_version_counter=False)] if checkpoint else []
    trainer = lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=local,
        num_nodes=processes // local,
        sync_batchnorm=on_gpu and processes > 1,
        max_epochs=module.config.epochs,
        benchmark=on_gpu,
        precision=choose_precision(),
        reload_dataloaders_every_n_epochs=1,
        callbacks=[*callbacks, *savers, TQDMProgressBar(refresh_rate=10)],
        plugins=[_AtomicCheckpoints()],
        logger=CSVLogger(folder, name="log") if folder else False,
        log_every_n_steps=10,
        enable_checkpointing=bool(folder),
        enable_model_summary=False,
    )
    try:
        trainer.fit(module, ckpt_path=checkpoint if checkpoint and checkpoint.exists() else None)
    except SIGTERMException:  # Left alone, it would exit as if the run had finished.
        raise SystemExit(128 + signal.SIGTERM) from None
