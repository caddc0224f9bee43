"""What sits on an encoder's feature maps."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cxr_triage.inference.bundle import Heads
from cxr_triage.triage.gate import View


def grad_cam(gradient: Tensor, maps: Tensor, *, teach_head: bool = False) -> Tensor:
    """Return Grad-CAM++ (Chattopadhay et al. 2018, equation 19), 0 to 1, for each film and class.

    A loss on it moves the feature maps alone or, with `teach_head`, the head that gave `gradient` too.
    """
    cells = maps.flatten(2)
    slope = gradient.relu()
    totals = cells.sum(2)[:, None, :, None]
    cube = slope * slope * slope
    weights = (cube / (2 * slope * slope + totals * cube + 1e-6)).mean(3) * cells.shape[2]
    heat = ((weights if teach_head else weights.detach()) @ cells).relu()
    heat = heat - heat.amin(2, keepdim=True)
    return torch.unflatten(heat / (heat.amax(2, keepdim=True) + 1e-7), 2, maps.shape[2:])


class LinearHead(nn.Module):
    """Class logits that are linear in the last feature map, so Grad-CAM++ needs no backward pass."""

    def gradient(self, maps: Tensor) -> Tensor:
        """Return each logit's gradient: classes by channels by cells, or by one if all cells are alike."""
        raise NotImplementedError

    def heatmaps(self, maps: Tensor) -> Tensor:
        """Return the Grad-CAM++ of each film and class."""
        return grad_cam(self.gradient(maps), maps)


class PooledHead(LinearHead):
    """The usual classifier: an average over the film, then one linear layer."""

    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(channels, classes)

    @classmethod
    def of(cls, rows: Heads) -> Self:
        """Return a finished head from a row of weights and a bias for each class."""
        head = cls(rows.shape[1] - 1, len(rows))
        head.linear.load_state_dict({"weight": torch.tensor(rows[:, :-1]), "bias": torch.tensor(rows[:, -1])})
        return head.requires_grad_(False)

    def forward(self, maps: Tensor) -> Tensor:
        """Return the logits for the last feature maps."""
        return self.linear.forward(maps.mean((2, 3)))

    def gradient(self, maps: Tensor) -> Tensor:
        """Share each weight equally among the cells."""
        return self.linear.weight[:, :, None] / (maps.shape[2] * maps.shape[3])


class FlatHead(LinearHead):
    """One linear layer over every cell of every channel."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, maps: Tensor) -> Tensor:
        """Return the logits for the last feature maps."""
        return self.linear.forward(maps.flatten(1))

    def gradient(self, maps: Tensor) -> Tensor:
        """Return the weights, of which each cell has its own."""
        return self.linear.weight.reshape(self.linear.out_features, maps.shape[1], -1)


class TriageHead(nn.Module):
    """The heads that triage needs: the view, the framing, the findings, and maps of lungs and opacity."""

    def __init__(self, fine_channels: int, coarse_channels: int, findings: int, width: int = 48) -> None:
        super().__init__()
        self.view = PooledHead(coarse_channels, len(View))
        self.framing = PooledHead(coarse_channels, 2)
        self.findings = PooledHead(coarse_channels, findings)
        self.fine = nn.Conv2d(fine_channels, width, 1)
        self.coarse = nn.Conv2d(coarse_channels, width, 1)
        self.maps = nn.Sequential(
            nn.ReLU(), nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, 3, 1)
        )

    def forward(self, fine: Tensor, coarse: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the view, and of three maps: image-left lung, image-right lung and opacity."""
        merged = torch.add(self.fine(fine), interpolate(self.coarse(coarse), scale_factor=2.0))
        return self.view(coarse), self.maps(merged)
