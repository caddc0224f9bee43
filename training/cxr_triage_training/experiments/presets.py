"""A preset says what an experiment costs: as much as in its paper, or little enough for two cores."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from cxr_triage.errors import SetupError
from cxr_triage_training.engine.config import (
    RESNET50,
    AutoencoderConfig,
    ChexnetConfig,
    FewShotConfig,
    FineTuneConfig,
    SslConfig,
)

RESNET18 = "resnet18.tv_in1k"
CHEXNET = "CheXNet"
BACKBONES = {
    "ResNet18": RESNET18,
    "ResNet50": RESNET50,
    "ResNet101": "resnet101.tv_in1k",
    "InceptionV3": "inception_v3.tv_in1k",
    "DenseNet201": "densenet201.tv_in1k",
    CHEXNET: "densenet121.tv_in1k",
}
_CLASSIFIER = FewShotConfig()
_BASELINE = FewShotConfig(epochs=50, learning_rate=0.003, size=224)


class Preset(StrEnum):
    """These are the choices of `reproduce --preset`."""

    PAPER = "paper"
    REDUCED = "reduced"


@dataclass(frozen=True, kw_only=True)
class SslTransferPlan:
    """This says what the comparison of Li et al. trains, and for how long."""

    name: Preset
    architecture: str
    ssl: SslConfig
    fine_tuning: FineTuneConfig
    chexnet: ChexnetConfig
    shortest_epoch: int = 0
    """An epoch repeats films until it has this many, or 1% of the labels would make only a few steps."""
    label_shares: tuple[float, ...] = (1.0, 0.5, 0.1, 0.01)
    backbones: tuple[tuple[str, str], ...] = tuple(BACKBONES.items())
    """Each row of their Table 3 has a name and a timm architecture."""
    from_scratch: tuple[str, ...] = ()
    """These backbones start from random weights, and the rest from ImageNet's."""

    def choose(self, *, only: Collection[str], skip: Collection[str], from_scratch: Collection[str]) -> Self:
        """Return the plan with just some of its backbones, and some of those from random weights."""
        known = dict(self.backbones)
        if unknown := {*only, *skip, *from_scratch} - known.keys():
            message = f"No backbone is named {min(unknown)}. There are: {', '.join(known)}."
            raise SetupError("bad_option", message)
        chosen = [name for name in known if name in (only or known) and name not in skip]
        if not chosen:
            raise SetupError("bad_option", "Every backbone is skipped. Leave at least one.")
        return replace(
            self,
            backbones=tuple((name, known[name]) for name in chosen),
            from_scratch=tuple(name for name in chosen if name in from_scratch),
        )


@dataclass(frozen=True, kw_only=True)
class GenerativeFslPlan:
    """This says what the comparison of Kadam and Vaidya trains, and for how long."""

    name: Preset
    autoencoder: AutoencoderConfig
    classifier: FewShotConfig = _CLASSIFIER
    baseline: FewShotConfig = _BASELINE
    baseline_architecture: str = RESNET18
    most_shots: int = 84
    fewer_shots: tuple[int, ...] = (20, 10)
    draws: int = 10


# The reduced rates are Table 1's, scaled with the batch.
SSL_TRANSFER = {
    Preset.PAPER: SslTransferPlan(
        name=Preset.PAPER,
        architecture=RESNET50,
        ssl=SslConfig(),
        fine_tuning=FineTuneConfig(),
        chexnet=ChexnetConfig(),
    ),
    Preset.REDUCED: SslTransferPlan(
        name=Preset.REDUCED,
        architecture=RESNET18,
        ssl=SslConfig(epochs=2, batch_size=64, learning_rate=0.0075, moving_average=0.99, view_size=96),
        fine_tuning=FineTuneConfig(epochs=2, batch_size=64, learning_rate=0.0075, size=128),
        chexnet=ChexnetConfig(epochs=5, size=128),
        shortest_epoch=2048,
    ),
}
GENERATIVE_FSL = {
    Preset.PAPER: GenerativeFslPlan(name=Preset.PAPER, autoencoder=AutoencoderConfig()),
    Preset.REDUCED: GenerativeFslPlan(
        name=Preset.REDUCED, autoencoder=AutoencoderConfig(epochs=5, batch_size=8)
    ),
}
