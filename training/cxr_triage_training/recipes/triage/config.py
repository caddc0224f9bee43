"""What can be set in `train robust` and `refit`. Every field is also an option of its command."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from cxr_triage_training.engine.config import Seed, TrainConfig

Consistency = Annotated[
    float, Option(min=0, help="The weight of the loss between the two renderings of each film.")
]


@dataclass(frozen=True, kw_only=True)
class RobustConfig(TrainConfig):
    """How long to train, at which sizes, and how much two renderings of a film must agree."""

    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 3e-4
    weight_decay: float = 0.05
    sizes: Annotated[
        tuple[int, ...],
        Option(min=64, help="Film sizes, multiples of 32, each for an equal share of the epochs. Repeat it."),
    ] = (128, 160, 224)
    frozen_stages: Annotated[
        int, Option(min=0, help="Leave this many of the encoder's stages as they are, to save time on a CPU.")
    ] = 0
    consistency: Consistency = 1.0
    distillation: Annotated[
        float, Option(min=0, help="The weight of the loss against the teachers' answers, if there are any.")
    ] = 2.0


@dataclass(frozen=True, kw_only=True)
class RefitConfig:
    """How much `refit` learns from, and what it asks of the heads beside right answers."""

    pairs: Annotated[
        int, Option(min=2, help="Films that are restyled twice each. Twice as many are drawn as they are.")
    ] = 8000
    weight_decay: Annotated[float, Option(min=1e-6, help="How strongly the weights are pulled to zero.")] = (
        2e-4
    )
    consistency: Consistency = 0.15
    attention: Annotated[
        float, Option(min=0, help="The weight of the loss that draws a heatmap's peak into the lesion.")
    ] = 0.25
    seed: Seed = 0


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """How films and labels are changed, so that the model learns the disease and not the hospital."""

    foreign: Annotated[
        float, Option(min=0, max=1, help="The share of films restyled as if from an unknown hospital.")
    ] = 0.5
    transplants: Annotated[
        float, Option(min=0, max=1, help="The share of those whose lungs, if outlined, move to another film.")
    ] = 0.5
    foreign_covid: Annotated[
        Literal["covid", "either", "lung_opacity"],
        Option(help="What a restyled COVID film should be called."),
    ] = "lung_opacity"
    recast: Annotated[
        bool,
        Option(help="A partial label rules out viral pneumonia, and allows normal if no opacity is known."),
    ] = True
    spoiled: Annotated[
        float, Option(min=0, max=1, help="The share of films turned into something to refuse.")
    ] = 0.06
    incomplete: Annotated[
        float, Option(min=0, max=1, help="The share of films that lose a part of a lung.")
    ] = 0.06
    site_prior: Annotated[
        float, Option(min=0, help="The most log-odds of a finding that a film's site may explain.")
    ] = 1.5
