"""The comparisons of Li et al.: nine methods at four shares of the labels, and six backbones."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import describe, training_films
from cxr_triage_training.engine.config import FineTuneConfig
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.experiments.chexnet import chexnet_start
from cxr_triage_training.experiments.presets import SslTransferPlan
from cxr_triage_training.experiments.scorer import Scorer
from cxr_triage_training.recipes.finetune import fully_labelled, train_plain
from cxr_triage_training.recipes.ssl import MethodName
from cxr_triage_training.recipes.ssl.recipe import train_ssl

METHODS = {  # Whether each starts from ImageNet, and its self-supervised stage.
    "SSL transfer": (True, MethodName.CROSS),
    "Transfer": (True, None),
    "Cross": (False, MethodName.CROSS),
    "BYOL": (False, MethodName.BYOL),
    "SimSiam": (False, MethodName.SIMSIAM),
    "SimCLR": (False, MethodName.SIMCLR),
    "PIRL-Jigsaw": (False, MethodName.PIRL_JIGSAW),
    "PIRL-Rotation": (False, MethodName.PIRL_ROTATION),
    "From scratch": (False, None),
}


class Bench:
    """The films on which every method is fine-tuned and scored, the last at `size` pixels a side."""

    def __init__(self, films: Sequence[Record], foreign: Sequence[Record], size: int) -> None:
        films = fully_labelled(films)
        self.train, self.test, self.foreign = training_films(films), select(films, splits=["test"]), foreign
        if any({film.label for film in part} != set(FOUR_CLASSES) for part in (self.train, self.test)):
            message = f"The train and test films must be of {', '.join(FOUR_CLASSES)}."
            raise SetupError("wrong_classes", message)
        self.test_pixels, self.foreign_pixels = (
            load_films([film.path for film in part], size) for part in (self.test, foreign)
        )

    def fine_tune(self, run: Path, start: InitialWeights, config: FineTuneConfig) -> dict[str, Any]:
        scorer = Scorer(run, self.test_pixels, [film.label for film in self.test], self.foreign_pixels)
        scored_on = describe([*self.test, *self.foreign])["listing"]
        train_plain(run, self.train, start, config, [scorer], scored_on=scored_on)
        return scorer.summary()

    def describe(self) -> dict[str, Any]:
        return {"train": describe(self.train), "test": describe(self.test), "foreign": describe(self.foreign)}


def run_recipe(
    run: Path,
    films: Sequence[Record],
    foreign: Sequence[Record],
    start: InitialWeights,
    config: FineTuneConfig,
) -> dict[str, Any]:
    """The paper's own method alone, so that it can have a larger budget than a comparison allows."""
    if (start.history[0]["weights"], start.history[-1].get("method")) != ("published", MethodName.CROSS):
        raise SetupError("bad_option", "--start must be a `train ssl` run of `cross`, from ImageNet weights.")
    bench = Bench(films, foreign, config.size)
    scores = bench.fine_tune(run, start, config)
    return {
        "start": start.history,
        "fine_tuning": asdict(config),
        "data": bench.describe(),
        "scores": scores,
    }


def compare_ssl_transfer(
    folder: Path,
    films: Sequence[Record],
    foreign: Sequence[Record],
    plan: SslTransferPlan,
    *,
    chexnet: Path | None,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    bench = Bench(films, foreign, plan.fine_tuning.size)
    backbones = {name: InitialWeights.of(architecture) for name, architecture in plan.backbones}
    if chexnet:
        backbones["CheXNet"] = chexnet_start(chexnet)
    for start in backbones.values():
        start.encoder()  # A failed download stops the command now, not hours later.

    def fine_tune(name: str, start: InitialWeights, share: float = 1.0) -> dict[str, Any]:
        announce(f"{name}: fine-tuning on {share:.0%} of the labels")
        repeated = plan.shortest_epoch if len(bench.train) * share < plan.shortest_epoch else None
        config = replace(plan.fine_tuning, label_share=share, films_per_epoch=repeated)
        return bench.fine_tune(_folder(folder, name) / f"labels-{share * 100:g}", start, config)

    methods = {}
    for name, (pretrained, method) in METHODS.items():
        start = InitialWeights.of(plan.architecture, pretrained=pretrained)
        if method:
            announce(f"{name}: the self-supervised stage")
            train_ssl(run := _folder(folder, name) / "ssl", bench.train, start, method, plan.ssl)
            start = InitialWeights.of(run)
        methods[name] = {f"{share:.0%}": fine_tune(name, start, share) for share in plan.label_shares}

    same_as_transfer = InitialWeights.of(plan.architecture).history
    return {
        "plan": asdict(plan),
        "data": bench.describe(),
        "chexnet_weights_given": bool(chexnet),
        "methods": methods,
        "backbones": {
            name: methods["Transfer"]["100%"] if start.history == same_as_transfer else fine_tune(name, start)
            for name, start in backbones.items()
        },
    }


def _folder(parent: Path, name: str) -> Path:
    return parent / name.lower().replace(" ", "-")
