"""The one trainer: every stage of every method is a `TrainingModule`, run by `fit`."""

import math
import os
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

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
    """A subclass says what an example is and what a batch of them costs."""

    def __init__(
        self, config: TrainConfig, *, films: int, weights: NDArray[np.float64] | None = None
    ) -> None:
        super().__init__()
        self.config, self.film_count, self.weights = config, films, weights

    def example(self, index: int, rng: np.random.Generator) -> Any:
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def optimizer(self, parameters: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        rate, decay = self.config.learning_rate, self.config.weight_decay
        return torch.optim.SGD(parameters, rate, momentum=0.9, weight_decay=decay, fused=True)

    def lr_factor(self, progress: float) -> float:
        """A short warm-up, then a cosine to zero."""
        return min(1, 0.05 + progress / 0.05) * (1 + math.cos(math.pi * progress)) / 2

    def train_dataloader(self) -> DataLoader[Any]:
        count = self.config.films_per_epoch or self.film_count
        seed = (self.config.seed, self.current_epoch)
        draws = EpochDataset(
            self.example, films=self.film_count, count=count, seed=seed, weights=self.weights
        )
        on_gpu = self.device.type == "cuda"
        return DataLoader(
            draws,
            min(self.config.batch_size, count) // self.trainer.world_size,
            drop_last=True,
            num_workers=min(16, usable_cores() // self.trainer.num_devices) if on_gpu else 0,
            pin_memory=on_gpu,
        )

    def training_step(self, batch: Any) -> Tensor:
        loss = self.loss(batch)
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self) -> Any:
        optimizer = self.optimizer([p for p in self.parameters() if p.requires_grad])
        steps = self.trainer.estimated_stepping_batches
        rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: self.lr_factor(step / steps))
        return [optimizer], [{"scheduler": rates, "interval": "step"}]


def has_bfloat16() -> bool:
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return torch.cpu._is_avx512_bf16_supported()


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def write_whole(path: Path, write: Callable[[Path], object]) -> None:
    """The file appears complete or not at all, whenever the process is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write(partial := path.with_suffix(".partial"))
    partial.replace(path)


class _WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own go through the temporary folder, and are copied if that is on another disk."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        write_whole(Path(path), lambda partial: torch.save(checkpoint, partial))


def fit(stage: TrainingModule, folder: Path | None = None, callbacks: Sequence[Callback] = ()) -> None:
    """Train `stage`, going on from the checkpoint in `folder`. A stage that takes seconds needs no folder.

    Under `torchrun` each process trains on one device, and on its share of each batch.
    """
    processes, local = (int(os.environ.get(name, 1)) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
    on_gpu, checkpoint = torch.cuda.is_available(), folder / CHECKPOINT if folder else None
    savers = [ModelCheckpoint(folder, checkpoint.stem, enable_version_counter=False)] if checkpoint else []
    trainer = lightning.Trainer(
        accelerator="cuda" if on_gpu else "cpu",
        devices=local,
        num_nodes=processes // local,
        sync_batchnorm=on_gpu and processes > 1,
        max_epochs=stage.config.epochs,
        precision="bf16-mixed" if has_bfloat16() else "32-true",
        reload_dataloaders_every_n_epochs=1,
        callbacks=[*callbacks, *savers, TQDMProgressBar(refresh_rate=10)],
        plugins=[_WholeCheckpoints()],
        logger=CSVLogger(folder, name="log") if folder else False,
        log_every_n_steps=10,
        enable_checkpointing=bool(folder),
        enable_model_summary=False,
    )
    try:
        trainer.fit(stage, ckpt_path=checkpoint if checkpoint and checkpoint.exists() else None)
    except SIGTERMException:  # Left alone, it would exit as if the run had finished.
        raise SystemExit(128 + signal.SIGTERM) from None
