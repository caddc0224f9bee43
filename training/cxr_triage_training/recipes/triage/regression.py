"""The linear heads of the findings and the classes, fitted to convergence on features that stay fixed.

A short `train robust` leaves them short of their best, since most directions of the features are faint.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear

from cxr_triage.inference.bundle import Heads
from cxr_triage.inference.manifest import FOUR_CLASSES, NORMAL
from cxr_triage_training.models.heads import grad_cam
from cxr_triage_training.recipes.triage import losses
from cxr_triage_training.recipes.triage.config import RefitConfig

_ITERATIONS = 80
_DISEASES = [label != NORMAL for label in FOUR_CLASSES]


class Encoded(NamedTuple):
    """Renderings of films as an encoder saw them, with the targets of each `Example`, one in each row."""

    features: Tensor
    classes: Tensor
    findings: Tensor
    site_priors: Tensor


class Outlined(NamedTuple):
    """The last feature maps of some films, and the share of each half cell that is lesion."""

    maps: Tensor
    lesions: Tensor


def fit_linear_heads(
    films: Encoded, gaps: Tensor, outlined: Outlined | None, config: RefitConfig
) -> tuple[Heads, Heads]:
    """Return the heads of the findings and of the classes.

    Each row of `gaps` is the difference between the features of two renderings of one film.
    """
    centre = films.features.mean(0)
    variances, axes = torch.linalg.eigh(films.features.T.cov())
    # L-BFGS needs few steps where every direction varies alike.
    whitening = (axes / (variances.clamp(min=0) + config.weight_decay).sqrt()).T
    sizes = [films.findings.shape[1], len(FOUR_CLASSES)]
    steps = torch.zeros(sum(sizes), len(centre), requires_grad=True)
    offsets = torch.zeros(sum(sizes), requires_grad=True)
    optimizer = torch.optim.LBFGS([steps, offsets], max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def heads() -> tuple[Tensor, Tensor]:
        weights = steps @ whitening
        return weights, offsets - weights @ centre

    def cost(attention: float) -> Tensor:
        optimizer.zero_grad()
        weights, biases = heads()
        finding_weights, class_weights = weights.split(sizes)
        finding_logits, class_logits = linear(films.features, weights, biases).split(sizes, 1)
        total = (
            losses.binary_loss(finding_logits + films.site_priors, films.findings)
            + losses.partial_label_loss(class_logits, films.classes)
            + config.consistency * linear(gaps, finding_weights).square().sum(1).mean()
            + config.weight_decay / 2 * weights.square().sum()
        )
        if attention and outlined:
            total = total + attention * _attention_loss(class_weights[_DISEASES], outlined)
        total.backward()
        return total

    # Weights of zero have no heatmap, so its loss joins once the rest has been fitted.
    for attention in (0, config.attention):
        optimizer.state.clear()
        optimizer.step(partial(cost, attention))
    findings, classes = torch.column_stack(heads()).detach().split(sizes)
    return findings.numpy(), classes.numpy()


def _attention_loss(weights: Tensor, outlined: Outlined) -> Tensor:
    cells = outlined.maps.shape[2] * outlined.maps.shape[3]
    heatmaps = grad_cam(weights[:, :, None] / cells, outlined.maps, teach_head=True)
    every = torch.ones(heatmaps.shape[:2], dtype=torch.bool)
    return losses.heatmap_loss(heatmaps, outlined.lesions[:, None], every)
