"""These self-supervised methods teach an encoder that two random views show the same film."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from lightly.loss import NegativeCosineSimilarity, NTXentLoss
from lightly.models.modules import (
    BYOLPredictionHead,
    BYOLProjectionHead,
    SimCLRProjectionHead,
    SimSiamPredictionHead,
    SimSiamProjectionHead,
)
from lightly.models.utils import update_momentum
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from cxr_triage.imaging import Grey
from cxr_triage_training.data.augmentations import ssl_view
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.engine.trainer import TrainingModule
from cxr_triage_training.models.encoder import Encoder

SIMCLR_TEMPERATURE = 0.1


class SslModule(TrainingModule):
    """The base of every method trains `encoder` on unlabelled films, from two random views of each."""

    config: SslConfig

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(config, films=len(films))
        self.encoder = encoder
        self.films = films

    def example(self, index: int, rng: np.random.Generator) -> Any:
        """Make two views of one film."""
        return [ssl_view(self.films[index], rng, self.config.view_size) for _ in range(2)]

    def projected(self, head: nn.Module) -> nn.Sequential:
        """Return the encoder, pooled, with `head` on top."""
        return nn.Sequential(self.encoder, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


def cross_loss(first: Tensor, second: Tensor, target: Tensor) -> Tensor:
    """Compute equations 1 to 3 of Li et al.

    The two views' predictions must agree, and the second must agree with the target network.
    """
    across_views = 2 - 2 * cosine_similarity(first.float(), second.float())
    across_models = 2 - 2 * cosine_similarity(second.float(), target.float())
    return (across_views + across_models).mean()


class Cross(SslModule):
    """This is the method of Li et al.: "SSL transfer" from ImageNet weights, "Cross" from random ones."""

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        hidden = config.hidden_size
        size = config.projection_size
        self.online = self.projected(BYOLProjectionHead(encoder.channels[-1], hidden, size))
        self.predictor = BYOLPredictionHead(size, hidden, size)
        self.target = copy.deepcopy(self.online).requires_grad_(False)

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Move the target network towards the online one, and compare the two."""
        update_momentum(self.online, self.target, self.config.moving_average)  # Equation 5
        first, second = (self.predictor(self.online(view)) for view in batch)
        return cross_loss(first, second, self.target(batch[1]))


def byol_loss(predictions: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Compute equation 2 of BYOL, summed over both orders of the views."""
    cost = NegativeCosineSimilarity()
    both: Tensor = cost(predictions[0], targets[1]) + cost(predictions[1], targets[0])
    return 4 + 2 * both


class Byol(Cross):
    """In BYOL (Grill et al. 2020), each view predicts the target network's projection of the other.

    Cross took its networks from BYOL, so only the loss differs.
    """

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Move the target network towards the online one, and have each view predict the other."""
        update_momentum(self.online, self.target, self.config.moving_average)
        predictions = [self.predictor(self.online(view)).float() for view in batch]
        return byol_loss(predictions, [self.target(view).float() for view in batch])


def simsiam_loss(predictions: Sequence[Tensor], projections: Sequence[Tensor]) -> Tensor:
    """Compute equation 4 of SimSiam."""
    cost = NegativeCosineSimilarity()
    both: Tensor = cost(predictions[0], projections[1].detach()) + cost(
        predictions[1], projections[0].detach()
    )
    return both / 2


class SimSiam(SslModule):
    """SimSiam (Chen and He 2021) is BYOL with the network as its own target, behind a stopped gradient."""

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        # Half of Table 1's hidden size is SimSiam's own 2048, with a predictor a quarter as wide.
        size = config.hidden_size // 2
        self.online = self.projected(SimSiamProjectionHead(encoder.channels[-1], size, size))
        self.predictor = SimSiamPredictionHead(size, size // 4, size)

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Have each view predict the other's projection."""
        projections = [self.online(view).float() for view in batch]
        return simsiam_loss([self.predictor(projection).float() for projection in projections], projections)


def simclr_loss(first: Tensor, second: Tensor) -> Tensor:
    """Compute equation 1 of SimCLR, over the batches of all processes."""
    with torch.autocast(first.device.type, enabled=False):
        loss: Tensor = NTXentLoss(SIMCLR_TEMPERATURE, gather_distributed=True)(first.float(), second.float())
    return loss


class SimClr(SslModule):
    """In SimCLR (Chen et al. 2020), each view picks out its twin among all the views of the batch."""

    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        head = SimCLRProjectionHead(encoder.channels[-1], config.hidden_size, config.projection_size)
        self.online = self.projected(head)

    def loss(self, batch: list[Tensor]) -> Tensor:
        """Contrast each film's two projections with those of the other films."""
        return simclr_loss(*map(self.online, batch))
