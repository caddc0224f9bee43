"""A configuration says how long and how fast a stage trains.

Each field is also an option of that stage's command, and `run.json` records them all under `schedule`.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from typer import Option

RESNET50 = "resnet50.tv_in1k"

Seed = Annotated[int, Option(min=0, help="Fixes every random draw.")]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """These settings are common to every stage."""

    epochs: Annotated[int, Option(min=1, help="A checkpoint is written after each.")]
    batch_size: Annotated[int, Option(min=2, help="Films a step, over all processes.")]
    learning_rate: Annotated[float, Option(min=0, help="At its peak, between the warm-up and the decay.")]
    weight_decay: Annotated[float, Option(min=0, help="How strongly the weights are pulled to zero.")] = 0.0
    films_per_epoch: Annotated[
        int | None,
        Option(min=2, help="Shortens or lengthens an epoch.", show_default="one pass over the films"),
    ] = None
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class SslConfig(TrainConfig):
    """This configures self-supervised training. The defaults are those of Table 1 of Li et al."""

    epochs: int = 40
    batch_size: int = 256
    learning_rate: float = 0.03
    weight_decay: float = 0.0004
    moving_average: Annotated[
        float,
        Option(min=0, max=1, help="The share of its weights that the target network keeps at each step."),
    ] = 0.996
    hidden_size: Annotated[
        int, Option(min=4, help="The hidden width of the projector and the predictor.")
    ] = 4096
    projection_size: Annotated[int, Option(min=2, help="The length of the vectors that are compared.")] = 256
    # Under 72, a jigsaw's patch shrinks to one cell too early, where bfloat16 on a CPU has wrong gradients.
    view_size: Annotated[int, Option(min=72, help="The side of a random view, in pixels.")] = 128


@dataclass(frozen=True, kw_only=True)
class FineTuneConfig(TrainConfig):
    """This configures fine-tuning. The defaults are those of Table 1 of Li et al., which gives no size."""

    epochs: int = 30
    batch_size: int = 256
    learning_rate: float = 0.03
    weight_decay: float = 0.0004
    size: Annotated[int, Option(min=32, help="The side of a film, in pixels.")] = 224
    label_share: Annotated[float, Option(min=0, max=1, help="Train on this share of each class.")] = 1.0


@dataclass(frozen=True, kw_only=True)
class ChexnetConfig(TrainConfig):
    """This configures CheXNet's training on findings, which comes before its fine-tuning."""

    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 0.0003
    size: int = 224


@dataclass(frozen=True, kw_only=True)
class AutoencoderConfig(TrainConfig):
    """This configures the autoencoder. Kadam and Vaidya trained for this long, at this rate and size."""

    epochs: int = 20
    batch_size: int = 32
    learning_rate: float = 0.001
    size: Annotated[int, Option(min=32, help="The side of a film, in pixels: a multiple of 8.")] = 256


@dataclass(frozen=True, kw_only=True)
class FewShotConfig(AutoencoderConfig):
    """This configures the linear layers that learn from the autoencoder's features."""

    epochs: int = 15
    shots: Annotated[int | None, Option(min=1, help="Films of each class.", show_default="all")] = None
    balanced: Annotated[bool, Option(help="Draw each class equally often.")] = True


def scored_epochs(epochs: int) -> int:
    """Count the epochs whose scores are averaged: the last third, as in Li et al."""
    return math.ceil(epochs / 3)
