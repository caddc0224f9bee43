"""Self-supervised methods, one a file."""

from enum import StrEnum


class MethodName(StrEnum):
    CROSS = "cross"
    BYOL = "byol"
    SIMSIAM = "simsiam"
    SIMCLR = "simclr"
    PIRL_JIGSAW = "pirl-jigsaw"
    PIRL_ROTATION = "pirl-rotation"
