"""What can be set in the robust stage. Every field is also an option of `train robust`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from typer import Option

from cxr_triage_training.engine.config import TrainConfig


@dataclass(frozen=True, kw_only=True)
class RobustSchedule(TrainConfig):
    epochs: int = 30
    batch_size: int = 32
    learning_rate: float = 3e-4
    weight_decay: float = 0.05
    sizes: Annotated[
        tuple[int, ...],
        Option(min=64, help="Film sizes, multiples of 32, each for an equal share of the epochs. Repeat it."),
    ] = (128, 160, 224)


@dataclass(frozen=True, kw_only=True)
class Remedies:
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
        bool, Option(help="A partial label rules out viral pneumonia, and allows normal at a site with none.")
    ] = True
    spoiled: Annotated[
        float, Option(min=0, max=1, help="The share of films turned into something to refuse.")
    ] = 0.06
