"""BYOL (Grill et al. 2020): each view predicts the moving-average network's projection of the other."""

from collections.abc import Sequence

from lightly.loss import NegativeCosineSimilarity
from lightly.models.utils import update_momentum
from torch import Tensor

from cxr_triage_training.recipes.ssl.cross import Cross


def byol_loss(predictions: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """Equation 2, summed over both orders of the views."""
    cost = NegativeCosineSimilarity()
    both: Tensor = cost(predictions[0], targets[1]) + cost(predictions[1], targets[0])
    return 4 + 2 * both


class Byol(Cross):
    """Cross took its networks from BYOL, so only the loss differs."""

    def loss(self, batch: list[Tensor]) -> Tensor:
        update_momentum(self.online, self.target, self.config.moving_average)
        predictions = [self.predictor(self.online(view)).float() for view in batch]
        return byol_loss(predictions, [self.target(view).float() for view in batch])
