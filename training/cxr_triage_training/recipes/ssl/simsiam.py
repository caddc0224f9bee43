"""SimSiam (Chen and He 2021): BYOL with the network itself as the target, behind a stopped gradient."""

from collections.abc import Sequence

from lightly.loss import NegativeCosineSimilarity
from lightly.models.modules import SimSiamPredictionHead, SimSiamProjectionHead
from torch import Tensor

from cxr_triage.imaging import Grey
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.recipes.ssl.method import Method


def simsiam_loss(predictions: Sequence[Tensor], projections: Sequence[Tensor]) -> Tensor:
    """Equation 4."""
    cost = NegativeCosineSimilarity()
    both: Tensor = cost(predictions[0], projections[1].detach()) + cost(
        predictions[1], projections[0].detach()
    )
    return both / 2


class SimSiam(Method):
    def __init__(self, encoder: Encoder, films: Grey, config: SslConfig) -> None:
        super().__init__(encoder, films, config)
        # Half of Table 1's hidden size is SimSiam's own 2048, with a predictor a quarter as wide.
        size = config.hidden_size // 2
        self.online = self.projected(SimSiamProjectionHead(encoder.channels[-1], size, size))
        self.predictor = SimSiamPredictionHead(size, size // 4, size)

    def loss(self, batch: list[Tensor]) -> Tensor:
        projections = [self.online(view).float() for view in batch]
        return simsiam_loss([self.predictor(projection).float() for projection in projections], projections)
