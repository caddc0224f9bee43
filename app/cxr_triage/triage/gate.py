"""Whether a picture is an upright frontal chest film, by the model's `view` and `lungs` outputs."""

from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.errors import NotFrontalChestError


class View(IntEnum):
    """The columns of a graph's `view` output."""

    FRONTAL = 0
    NEGATIVE = 1
    SIDEWAYS = 2
    UPSIDE_DOWN = 3
    LATERAL = 4
    OTHER = 5


_REFUSALS = {
    View.NEGATIVE: ("negative_film", "The picture looks like a negative, and inverted it is no clearer."),
    View.SIDEWAYS: ("rotated_film", "The film seems to lie on its side. Turn it upright and send it again."),
    View.UPSIDE_DOWN: ("rotated_film", "The film seems to be upside down. Turn it and send it again."),
    View.LATERAL: ("lateral_view", "This looks like a lateral view. Only frontal chest films are assessed."),
    View.OTHER: ("not_chest", "This does not look like a single frontal chest X-ray."),
}

_LEAST_LUNGS, _LEAST_PIECE = 0.035, 0.015
"""Shares of the picture: the least that both lungs cover, and that a piece of one does if it counts."""


def judge_view(
    probabilities: NDArray[np.float32], lungs: NDArray[np.float32], *, frontal_from: float
) -> View:
    """Frontal if that is likely enough, and otherwise the likeliest other view. From 0, everything passes."""
    if probabilities[View.FRONTAL] < frontal_from:
        return View(1 + int(probabilities[1:].argmax()))
    return View.FRONTAL if not frontal_from or _is_one_chest(lungs) else View.OTHER


def _is_one_chest(lungs: NDArray[np.float32]) -> bool:
    """A montage has a chest's texture, but several lungs on each side, or none that can be found."""
    return bool(lungs.sum(0).mean() >= _LEAST_LUNGS) and min(map(_count_pieces, lungs)) <= 1


def _count_pieces(lung: NDArray[np.float32]) -> int:
    _, _, pieces, _ = cv2.connectedComponentsWithStats((lung > 0.4).astype(np.uint8))
    return int(np.count_nonzero(pieces[1:, cv2.CC_STAT_AREA] >= _LEAST_PIECE * lung.size))


def refusal(view: View) -> NotFrontalChestError:
    return NotFrontalChestError(*_REFUSALS[view])
