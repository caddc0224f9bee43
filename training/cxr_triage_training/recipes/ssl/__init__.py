"""Self-supervised learning (SSL) trains an encoder on films without their labels."""

from enum import StrEnum


class MethodName(StrEnum):
    """These are the choices of `train ssl --method`."""

    CROSS = "cross"
    BYOL = "byol"
    SIMSIAM = "simsiam"
    SIMCLR = "simclr"
    PIRL_JIGSAW = "pirl-jigsaw"
    PIRL_ROTATION = "pirl-rotation"
