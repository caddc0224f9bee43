"""Whether a picture is an upright frontal chest film, by the model's `view` and `lungs` outputs."""

from enum import IntEnum

import cv2
import numpy as np
from numpy.typing import NDArray

from cxr_triage.errors import NotFrontalChestError
from cxr_triage.inference.session import Outputs


class View(IntEnum):
    """The columns of a graph's `view` output."""

    FRONTAL = 0
    NEGATIVE = 1
    SIDEWAYS = 2
    UPSIDE_DOWN = 3
    LATERAL = 4
    OTHER = 5


class GateError(NotFrontalChestError):
    """The model looked at the picture, and it was not assessed."""

    sure = False
    """The picture is surely no frontal chest film. Otherwise it may be one, and hide a finding."""


_REFUSALS = {
    View.NEGATIVE: ("negative_film", "The picture looks like a negative, and inverted it is no clearer."),
    View.SIDEWAYS: ("rotated_film", "The film seems to lie on its side. Turn it upright and send it again."),
    View.UPSIDE_DOWN: ("rotated_film", "The film seems to be upside down. Turn it and send it again."),
    View.LATERAL: ("lateral_view", "This looks like a lateral view. Only frontal chest films are assessed."),
    View.OTHER: ("not_chest", "This does not look like a single frontal chest X-ray."),
}

_SURE = 0.9
_LEAST_LUNGS = 0.035
"""Both lungs together cover at least this share of a chest film."""
_LEAST_PIECE = 0.015
"""A piece of a lung counts if it covers this share of the picture."""


def judge_view(outputs: Outputs, *, frontal_from: float) -> View:
    """Return frontal if that is likely enough, and otherwise the likeliest other view.

    A `frontal_from` of 0 lets everything pass.
    """
    probabilities = outputs["view"]
    if probabilities[View.FRONTAL] < frontal_from:
        return View(1 + int(probabilities[1:].argmax()))
    return View.FRONTAL if not frontal_from or _is_one_chest(outputs["lungs"]) else View.OTHER


def refusal(view: View, outputs: Outputs, by_tags: NotFrontalChestError | None = None) -> GateError:
    """Word the refusal of a picture. If its DICOM tags rule it out too, they give the cause."""
    error = GateError(by_tags.code, by_tags.message) if by_tags else GateError(*_REFUSALS[view])
    error.sure = bool(outputs["view"][[View.LATERAL, View.OTHER]].sum() >= _SURE)
    return error


def _is_one_chest(lungs: NDArray[np.float32]) -> bool:
    """A montage has a chest's texture, but several lungs on each side, or none that can be found."""
    return bool(lungs.sum(0).mean() >= _LEAST_LUNGS) and min(map(_count_pieces, lungs)) <= 1


def _count_pieces(lung: NDArray[np.float32]) -> int:
    _, _, pieces, _ = cv2.connectedComponentsWithStats((lung > 0.4).astype(np.uint8))
    return int(np.count_nonzero(pieces[1:, cv2.CC_STAT_AREA] >= _LEAST_PIECE * lung.size))
