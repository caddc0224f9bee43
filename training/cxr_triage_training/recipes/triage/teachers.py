"""Distillation: a small network learns the mean answer of larger ones, on the very renderings that it sees.

Teachers answer where the catalog is silent, and their doubt softens labels that were mined from reports.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage.losses import weighted_mean


class Answers(NamedTuple):
    """A network's logits for a batch of films."""

    classes: Tensor
    findings: Tensor
    maps: Tensor


class Teachers:
    """Finished networks that triage. This is no `nn.Module`, so that checkpoints leave their weights out."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = [network.eval() for network in networks]

    def loss(self, films: Tensor, student: Answers, chosen: Tensor) -> Tensor:
        """Return the cross-entropy from the teachers' answers to the student's, over the `chosen` films.

        The two halves of the batch are two renderings of the same films. They share one target for their
        findings and maps, which is steadier than the answer for either.
        """
        each = (_answers(network, films) for network in self._networks)
        taught = Answers(*(torch.stack(logits).float().mean(0) for logits in zip(*each, strict=True)))
        costs = (
            cross_entropy(student.classes, taught.classes.softmax(1), reduction="none")
            + _binary_costs(student.findings, taught.findings).sum(1)
            + _binary_costs(student.maps, taught.maps).mean((2, 3)).sum(1)
        )
        return weighted_mean(costs, chosen)


@torch.no_grad()
def _answers(network: Network, films: Tensor) -> Answers:
    assert network.triage
    if network.head.linear.weight.device != films.device:
        network.to(films.device)
    fine, coarse = network.encoder.stages(films)[-2:]
    _, maps = network.triage(fine, coarse)
    return Answers(network.head(coarse), network.triage.findings(coarse), maps)


def _binary_costs(logits: Tensor, taught: Tensor) -> Tensor:
    of_both = (taught + taught.roll(len(taught) // 2, 0)) / 2
    return binary_cross_entropy_with_logits(logits, of_both.sigmoid(), reduction="none")
