"""SimCLR (Chen et al. 2020): each view picks out its twin among all the views of the batch."""

import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor

from cxr_triage.imaging import Grey
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.method import Method

TEMPERATURE = 0.1


def simclr_loss(first: Tensor, second: Tensor) -> Tensor:
    """Equation 1, over the batches of all processes."""
    with torch.autocast(first.device.type, enabled=False):
        loss: Tensor = NTXentLoss(TEMPERATURE, gather_distributed=True)(first.float(), second.float())
    return loss


class SimClr(Method):
    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        head = SimCLRProjectionHead(encoder.channels[-1], config.hidden_size, config.projection_size)
        self.online = self.projected(head)

    def loss(self, batch: list[Tensor]) -> Tensor:
        return simclr_loss(*map(self.online, batch))
