"""Kadam and Vaidya compare their method, on all films or a few of each class, with Deep-COVID."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import COVID, NOT_COVID
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.selection import describe, training_films
from cxr_triage.validation.statistics import Array
from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.experiments.presets import GenerativeFslPlan
from cxr_triage_training.recipes.fewshot.autoencoder import train_autoencoder
from cxr_triage_training.recipes.fewshot.classifier import (
    FrozenEncoder,
    OneLayer,
    TwoLayers,
    draw_shots,
    train_few_shot,
)

PAPER_MIX = (100, 3000)
"""The paper's test set has this many COVID films, and this many others."""

THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def compare_generative_fsl(
    folder: Path,
    films: Sequence[Record],
    unlabelled: Sequence[Record],
    foreign: Sequence[Record],
    plan: GenerativeFslPlan,
    *,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    """Train the autoencoder and every classifier into `folder`, and return their scores."""
    train = training_films(films)
    test = select(films, splits=["test"])
    if any({film.label for film in part} != {COVID, NOT_COVID} for part in (train, test)):
        raise SetupError("wrong_classes", f"The train and test films must be of {COVID} and {NOT_COVID}.")
    draw_shots(train, max(plan.fewer_shots), 0)  # Too few films are refused now, not after the long stage.
    announce("The autoencoder")
    train_autoencoder(folder / "autoencoder", unlabelled, plan.autoencoder)
    generative = FrozenEncoder(InitialWeights.of(folder / "autoencoder"), plan.classifier.size), TwoLayers
    baseline = FrozenEncoder(InitialWeights.of(plan.baseline_architecture), plan.baseline.size), OneLayer
    ill = np.array([film.label == COVID for film in test])

    def run(
        name: str, config: FewShotConfig, frozen: FrozenEncoder, layers: type[OneLayer]
    ) -> dict[str, Any]:
        announce(name)
        network = train_few_shot(folder / name, train, frozen, config, layers)
        return _scores(ill, *(frozen.probabilities(network, part, COVID) for part in (test, foreign)))

    def generatively(name: str, **changes: Any) -> dict[str, Any]:
        return run(name, replace(plan.classifier, **changes), *generative)

    most = min(plan.most_shots, *Counter(film.label for film in train).values())
    methods = {
        "Deep-COVID": [run("deep-covid", plan.baseline, *baseline)],
        "All shots": [generatively("all-shots", balanced=False)],
        "All shots, balanced": [generatively("all-shots-balanced")],
        f"{most} shots": [generatively(f"{most}-shots", shots=most)],
    }
    for shots in plan.fewer_shots:
        draws = [generatively(f"{shots}-shots-{seed}", shots=shots, seed=seed) for seed in range(plan.draws)]
        methods[f"{shots} shots"] = [{k: v for k, v in draw.items() if k != "sweep"} for draw in draws]
    parts = {"unlabelled": unlabelled, "train": train, "test": test, "foreign": foreign}
    return {"plan": asdict(plan), "data": {k: describe(v) for k, v in parts.items()}, "methods": methods}


def _scores(ill: Array, covid: Array, foreign_covid: Array) -> dict[str, Any]:
    """Compute each measure with its interval, and sensitivity and specificity at each threshold."""
    matrices = {threshold: statistics.confusion(~ill, covid < threshold, 2) for threshold in THRESHOLDS}
    measures: dict[str, Callable[[Array], Array]] = {
        "sensitivity": statistics.sensitivity,
        "specificity": statistics.specificity,
        "f1": lambda matrix: statistics.f1(statistics.reweight(matrix, PAPER_MIX)),
        "accuracy": lambda matrix: statistics.accuracy(statistics.reweight(matrix, PAPER_MIX)),
        "mcc": statistics.mcc,
    }
    estimates = {name: statistics.estimate(measure, matrices[0.5]) for name, measure in measures.items()}
    estimates["auc"] = statistics.auc(ill, covid)
    estimates["foreign_called_covid"] = statistics.proportion(foreign_covid >= 0.5)
    sweep = [[cut, statistics.sensitivity(m), statistics.specificity(m)] for cut, m in matrices.items()]
    spelt = {name: [estimate.value, estimate.low, estimate.high] for name, estimate in estimates.items()}
    return {**spelt, "sweep": np.array(sweep).round(4).tolist()}
