"""The terms of the triage model's loss. Each is a mean over the films that it applies to."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, binary_cross_entropy_with_logits, smooth_l1_loss


def partial_label_loss(logits: Tensor, allowed: Tensor) -> Tensor:
    """Return minus the log of the probability of the allowed classes: cross-entropy, if there is one."""
    return (logits.logsumexp(1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(1)).mean()


def binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy summed over the columns. A negative target is not known, and costs nothing."""
    costs = binary_cross_entropy_with_logits(logits, targets.clamp(min=0), reduction="none")
    return (costs * (targets >= 0)).sum(1).mean()


def lung_loss(logits: Tensor, lungs: Tensor, known: Tensor) -> Tensor:
    """Return the cross-entropy of both lungs' maps, over the films whose lungs are `known`."""
    costs = binary_cross_entropy_with_logits(logits, lungs, reduction="none")
    return weighted_mean(costs.mean((1, 2, 3)), known)


def lesion_loss(logits: Tensor, involved: Tensor, lungs: Tensor, known: Tensor) -> Tensor:
    """Count only lung, so that the clear lung of a sick film teaches "clear" at that film's own hospital."""
    costs = binary_cross_entropy_with_logits(logits, involved, reduction="none")
    return weighted_mean(costs, (lungs + 0.02) * known[:, None, None])


def attention_loss(scores: Tensor, regions: Tensor, chosen: Tensor) -> Tensor:
    """Draw the peak of each chosen map of `scores` into its region, which has cells half as wide."""
    regions = avg_pool2d(regions, 2).flatten(2)
    best = regions.amax(2, keepdim=True)
    inside = (scores.flatten(2).softmax(2) * regions / (best + 1e-6)).sum(2)
    return weighted_mean(-(inside + 1e-3).log(), chosen & (best[:, :, 0] > 0))


def heatmap_loss(heatmaps: Tensor, regions: Tensor, chosen: Tensor) -> Tensor:
    """Return `attention_loss` for Grad-CAM++ maps. They run from 0 to 1, so they are sharpened first."""
    return attention_loss(heatmaps * 8, regions, chosen)


def disagreement(values: Tensor, comparable: Tensor) -> Tensor:
    """Return the gap between the two renderings of each film, which are the two halves of a batch."""
    first, second = values.flatten(1).chunk(2)
    return weighted_mean(smooth_l1_loss(first, second, reduction="none", beta=0.05).mean(1), comparable)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` by `weights`, or 0 if nothing has any weight."""
    return (values * weights).sum() / weights.sum().clamp(min=1)
