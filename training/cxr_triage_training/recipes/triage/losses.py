"""The terms of the robust stage's loss. Each is a mean over the films that it applies to."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits


def partial_label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Minus the log of the probability given to the allowed classes: cross-entropy if there is one."""
    return (logits.logsumexp(1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(1)).mean()


def lung_loss(logits: Tensor, lungs: Tensor, known: Tensor) -> Tensor:
    costs = binary_cross_entropy_with_logits(logits, lungs, reduction="none")
    return _weighted_mean(costs.mean((1, 2, 3)), known)


def lesion_loss(logits: Tensor, involved: Tensor, lungs: Tensor, known: Tensor) -> Tensor:
    """Only lung counts, so the clear lung of a diseased film teaches "clear" at that film's own hospital."""
    costs = binary_cross_entropy_with_logits(logits, involved, reduction="none")
    return _weighted_mean(costs, (lungs + 0.02) * known[:, None, None])


def attention_loss(heatmaps: Tensor, regions: Tensor, classes: Tensor) -> Tensor:
    """Draws the peak of each chosen class's Grad-CAM++ map into the film's region, if it has one."""
    regions = avg_pool2d(regions[:, None], 2).flatten(2)
    best = regions.amax(2, keepdim=True)
    inside = ((heatmaps.flatten(2) * 8).softmax(2) * regions / (best + 1e-6)).sum(2)
    return _weighted_mean(-(inside + 1e-3).log(), classes & (best[:, :, 0] > 0))


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return (values * weights).sum() / weights.sum().clamp(min=1)
