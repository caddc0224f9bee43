"""How long and how fast each stage trains. Every field is also an option of that stage's command."""

import math
from dataclasses import dataclass
from typing import Annotated

from typer import Option

RESNET50 = "resnet50.tv_in1k"


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    epochs: Annotated[int, Option(min=1, help="A checkpoint is written after each.")]
    batch_size: Annotated[int, Option(min=2, help="Films a step, over all processes.")]
    learning_rate: Annotated[float, Option(min=0, help="At its peak, between the warm-up and the decay.")]
    weight_decay: Annotated[float, Option(min=0)] = 0.0
    films_per_epoch: Annotated[int | None, Option(min=2, show_default="one pass over the films")] = None
    seed: Annotated[int, Option(min=0)] = 0


@dataclass(frozen=True, kw_only=True)
class SslConfig(TrainConfig):
    """The defaults are Table 1 of Li et al. on self-supervised transfer learning."""

    epochs: int = 40
    batch_size: int = 256
    learning_rate: float = 0.03
    weight_decay: float = 0.0004
    moving_average: Annotated[float, Option(min=0, max=1, help="Of the target network.")] = 0.996
    hidden_size: Annotated[int, Option(min=4, help="Of the projector and the predictor.")] = 4096
    projection_size: Annotated[int, Option(min=2)] = 256
    # Under 72, a jigsaw's patch shrinks to one cell too early, where bfloat16 on a CPU has wrong gradients.
    view_size: Annotated[int, Option(min=72, help="The side of a random view, in pixels.")] = 128


@dataclass(frozen=True, kw_only=True)
class FineTuneConfig(TrainConfig):
    """The defaults are from the same table, which gives no film size."""

    epochs: int = 30
    batch_size: int = 256
    learning_rate: float = 0.03
    weight_decay: float = 0.0004
    size: Annotated[int, Option(min=32, help="The side of a film, in pixels.")] = 224
    label_share: Annotated[float, Option(min=0, max=1, help="Train on this share of each class.")] = 1.0


@dataclass(frozen=True, kw_only=True)
class AutoencoderConfig(TrainConfig):
    """Kadam and Vaidya trained for this long, at this rate and size."""

    epochs: int = 20
    batch_size: int = 32
    learning_rate: float = 0.001
    size: Annotated[int, Option(min=32, help="The side of a film, in pixels: a multiple of 8.")] = 256


@dataclass(frozen=True, kw_only=True)
class FewShotConfig(AutoencoderConfig):
    epochs: int = 15
    shots: Annotated[int | None, Option(min=1, help="Films of each class.", show_default="all")] = None
    balanced: Annotated[bool, Option(help="Draw each class equally often.")] = True


def scored_epochs(epochs: int) -> int:
    """Li et al. average their figures over the last third."""
    return math.ceil(epochs / 3)
