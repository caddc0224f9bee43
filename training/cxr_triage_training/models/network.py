"""A trained classifier, as every method leaves it and `export` takes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage_training.models.autoencoder import AUTOENCODER, Blocks
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.heads import FlatHead, PooledHead, TriageHead

type FindingHeads = dict[str, NDArray[np.float32]]
"""Each finding has its weights and then its bias, as a row of a bundle's heads does."""


class Network(nn.Module):
    """An encoder under a class head. With `findings` it also has the heads that triage needs."""

    def __init__(
        self, encoder: Encoder, labels: Sequence[str], *, input_size: int, findings: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.labels = tuple(labels)
        self.findings = tuple(findings)
        self.input_size = input_size
        self.head: FlatHead | PooledHead = (
            FlatHead(encoder.channels[-1] * (input_size // Blocks.STRIDE) ** 2, len(labels))
            if encoder.architecture == AUTOENCODER
            else PooledHead(encoder.channels[-1], len(labels))
        )
        fine, coarse = encoder.channels[-2:]
        self.triage = TriageHead(fine, coarse, len(findings)) if findings else None

    def forward(self, films: Tensor) -> Tensor:
        """Return the class logits."""
        return self.head.forward(self.encoder(films))

    @torch.no_grad()
    def logits(self, films: Grey, *, batch_size: int) -> Tensor:
        """Return, on the CPU, the class logits of any number of films at the input size."""
        device = self.head.linear.weight.device
        return torch.cat(
            [self(batch.to(device)).cpu() for batch in torch.from_numpy(films).split(batch_size)]
        )

    def finding_heads(self) -> FindingHeads:
        """Return the findings' heads by name."""
        if self.triage is None:
            return {}
        linear = self.triage.findings.linear
        rows = torch.column_stack([linear.weight, linear.bias]).detach().cpu().numpy()
        return dict(zip(self.findings, rows, strict=True))

    @torch.no_grad()
    def set_finding_heads(self, heads: Mapping[str, NDArray[np.float32]]) -> None:
        """Take the heads of the findings that this network has too."""
        assert self.triage
        linear = self.triage.findings.linear
        for row, name in enumerate(self.findings):
            if name in heads:
                linear.weight[row] = torch.tensor(heads[name][:-1])
                linear.bias[row] = float(heads[name][-1])

    def take_heads(self, other: Network) -> None:
        """Go on from another network that triages, whose findings may differ."""
        shared = {name: value for name, value in other.state_dict().items() if "triage.findings" not in name}
        self.load_state_dict(shared, strict=False)
        self.set_finding_heads(other.finding_heads())

    def save(self, path: Path, training: dict[str, Any]) -> None:
        """Write the network. `training` says how it was made, and goes into its bundle's manifest."""
        shape = {"labels": self.labels, "input_size": self.input_size, "findings": self.findings}
        saved = {"architecture": self.encoder.architecture, "shape": shape, "training": training}
        torch.save({**saved, "weights": self.state_dict()}, path)

    @classmethod
    def load(cls, path: Path) -> tuple[Self, dict[str, Any]]:
        """Return a saved network, ready to predict, and the record of its training."""
        saved = torch.load(path, map_location="cpu")
        if saved["shape"].pop("triages", False):
            message = f"{path} has no findings. Give its bundle to `train robust --start` to add them."
            raise SetupError("no_findings", message)
        network = cls(Encoder(saved["architecture"], pretrained=False), **saved["shape"])
        network.load_state_dict(saved["weights"])
        return network.eval(), saved["training"]
