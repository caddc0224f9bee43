"""What each experiment costs: as its paper ran it, or reduced to fit two cores."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from cxr_triage.errors import SetupError
from cxr_triage_training.engine.config import (
    RESNET50,
    AutoencoderConfig,
    FewShotConfig,
    FineTuneConfig,
    SslConfig,
)

RESNET18 = "resnet18.tv_in1k"
BACKBONES = {
    "ResNet18": RESNET18,
    "ResNet50": RESNET50,
    "ResNet101": "resnet101.tv_in1k",
    "InceptionV3": "inception_v3.tv_in1k",
    "DenseNet201": "densenet201.tv_in1k",
    "CheXNet": "densenet121.tv_in1k",
}
_CLASSIFIER, _BASELINE = FewShotConfig(), FewShotConfig(epochs=50, learning_rate=0.003, size=224)


class Preset(StrEnum):
    PAPER = "paper"
    REDUCED = "reduced"


@dataclass(frozen=True, kw_only=True)
class SslTransferPlan:
    name: Preset
    architecture: str
    ssl: SslConfig
    fine_tuning: FineTuneConfig
    shortest_epoch: int = 0
    """In films. A few epochs over 1% of the labels would otherwise be only a few steps."""
    label_shares: tuple[float, ...] = (1.0, 0.5, 0.1, 0.01)
    backbones: tuple[tuple[str, str], ...] = tuple(BACKBONES.items())

    def without(self, backbones: Collection[str]) -> Self:
        known = dict(self.backbones)
        if not set(backbones) < known.keys():
            raise SetupError("bad_option", f"Skip some, but not all, of {', '.join(known)}.")
        return replace(self, backbones=tuple(item for item in self.backbones if item[0] not in backbones))


@dataclass(frozen=True, kw_only=True)
class GenerativeFslPlan:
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
        name=Preset.PAPER, architecture=RESNET50, ssl=SslConfig(), fine_tuning=FineTuneConfig()
    ),
    Preset.REDUCED: SslTransferPlan(
        name=Preset.REDUCED,
        architecture=RESNET18,
        ssl=SslConfig(epochs=2, batch_size=64, learning_rate=0.0075, moving_average=0.99, view_size=96),
        fine_tuning=FineTuneConfig(epochs=2, batch_size=64, learning_rate=0.0075, size=128),
        shortest_epoch=2048,
    ),
}
GENERATIVE_FSL = {
    Preset.PAPER: GenerativeFslPlan(name=Preset.PAPER, autoencoder=AutoencoderConfig()),
    Preset.REDUCED: GenerativeFslPlan(
        name=Preset.REDUCED, autoencoder=AutoencoderConfig(epochs=5, batch_size=8)
    ),
}
