"""The method of Li et al.: "SSL transfer" from ImageNet weights, "Cross" from random ones."""

import copy

from lightly.models.modules import BYOLPredictionHead, BYOLProjectionHead
from lightly.models.utils import update_momentum
from torch import Tensor
from torch.nn.functional import cosine_similarity

from cxr_triage.imaging import Grey
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.method import Method


def cross_loss(first: Tensor, second: Tensor, target: Tensor) -> Tensor:
    """Equations 1 to 3: the two views' predictions agree, and the second agrees with the target network."""
    across_views = 2 - 2 * cosine_similarity(first.float(), second.float())
    across_models = 2 - 2 * cosine_similarity(second.float(), target.float())
    return (across_views + across_models).mean()


class Cross(Method):
    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        hidden, size = config.hidden_size, config.projection_size
        self.online = self.projected(BYOLProjectionHead(encoder.channels[-1], hidden, size))
        self.predictor = BYOLPredictionHead(size, hidden, size)
        self.target = copy.deepcopy(self.online).requires_grad_(False)

    def loss(self, batch: list[Tensor]) -> Tensor:
        update_momentum(self.online, self.target, self.config.moving_average)  # Equation 5
        first, second = (self.predictor(self.online(view)) for view in batch)
        return cross_loss(first, second, self.target(batch[1]))
