"""Linear layers that learn from the features of a frozen encoder, and leave one layer behind."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.engine.trainer import TrainingModule
from cxr_triage_training.recipes.fewshot.autoencoder import rms_prop


class OneLayer(TrainingModule):
    """The last layer alone, as in Deep-COVID (Minaee et al. 2020)."""

    config: FewShotConfig

    def __init__(self, features: Tensor, targets: list[int], config: FewShotConfig) -> None:
        weights = 1 / np.bincount(targets)[targets] if config.balanced else None
        super().__init__(config, films=len(targets), weights=weights)
        self.features, self.targets = features, targets
        self.layers = self.build(features.shape[1], max(targets) + 1)

    def build(self, features: int, classes: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(features, classes))

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.Adam(parameters, self.config.learning_rate, weight_decay=self.config.weight_decay)

    def example(self, index: int, rng: np.random.Generator) -> tuple[Tensor, int]:
        return self.features[index], self.targets[index]

    def loss(self, batch: list[Tensor]) -> Tensor:
        return cross_entropy(self.layers(batch[0]), batch[1])

    def folded(self) -> dict[str, Tensor]:
        """The state of one linear layer that gives the same logits from the features."""
        return self.layers[0].state_dict()


class TwoLayers(OneLayer):
    """Kadam and Vaidya put no activation between their layers, so the two fold into one.

    The features are centred and scaled to a length of about one. There are 131,072 at 256 pixels, and
    RMSprop moves every weight by about the learning rate, so each step would throw raw ones' logits far.
    """

    def __init__(self, features: Tensor, targets: list[int], config: FewShotConfig) -> None:
        self.centre, self.scale = features.mean(0), float(features.var(0).sum().sqrt()) or 1.0
        super().__init__((features - self.centre).div_(self.scale), targets, config)

    def build(self, features: int, classes: int) -> nn.Sequential:
        return nn.Sequential(nn.Linear(features, 128), nn.Linear(128, classes))

    def optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return rms_prop(parameters, self.config)

    @torch.no_grad()
    def folded(self) -> dict[str, Tensor]:
        first, second = (layer.state_dict()["weight"] for layer in self.layers)
        return {"weight": second @ first / self.scale, "bias": self.layers(-self.centre / self.scale)}
