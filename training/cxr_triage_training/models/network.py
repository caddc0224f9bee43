"""A trained classifier, as every method leaves it and `export` takes it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from cxr_triage.imaging import Grey
from cxr_triage_training.models.autoencoder import AUTOENCODER, Blocks
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.heads import FlatHead, PooledHead, TriageHead


class Network(nn.Module):
    def __init__(
        self, encoder: Encoder, labels: Sequence[str], *, input_size: int, triages: bool = False
    ) -> None:
        super().__init__()
        self.encoder, self.labels, self.input_size = encoder, tuple(labels), input_size
        self.head: FlatHead | PooledHead = (
            FlatHead(encoder.channels[-1] * (input_size // Blocks.STRIDE) ** 2, len(labels))
            if encoder.architecture == AUTOENCODER
            else PooledHead(encoder.channels[-1], len(labels))
        )
        self.triage = TriageHead(*encoder.channels[-2:]) if triages else None

    def forward(self, films: Tensor) -> Tensor:
        return self.head.forward(self.encoder(films))

    @torch.no_grad()
    def logits(self, films: Grey, *, batch_size: int) -> Tensor:
        """For any number of films at the input size, wherever the network is. They come back on the CPU."""
        device, batches = self.head.linear.weight.device, torch.from_numpy(films).split(batch_size)
        return torch.cat([self(batch.to(device)).cpu() for batch in batches])

    def save(self, path: Path, training: dict[str, Any]) -> None:
        """`training` says how the network was made, and goes into its bundle's manifest."""
        shape = {"labels": self.labels, "input_size": self.input_size, "triages": self.triage is not None}
        saved = {"architecture": self.encoder.architecture, "shape": shape, "training": training}
        torch.save({**saved, "weights": self.state_dict()}, path)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, dict[str, Any]]:
        saved = torch.load(path, map_location="cpu")
        network = cls(Encoder(saved["architecture"], pretrained=False), **saved["shape"])
        network.load_state_dict(saved["weights"])
        return network.eval(), saved["training"]
