"""This experiment learns a new disease from a few films, on the default encoder and on the autoencoder."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import NORMAL
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.selection import describe, stratified
from cxr_triage.validation.scoring import Scorer, assessed
from cxr_triage.validation.statistics import Array
from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.engine.runs import InitialWeights
from cxr_triage_training.recipes.fewshot.classifier import FrozenEncoder, draw_shots, train_few_shot
from cxr_triage_training.recipes.fewshot.probe import class_probabilities, fit_heads

_DISEASE = "disease"
_REST = "rest"
_MOST_OF_A_LABEL = 100


def compare_encoders(
    films: Sequence[Record],
    disease: str,
    base: Bundle,
    autoencoder: Path,
    *,
    shots: int,
    draws: int,
    announce: Callable[[str], None],
) -> dict[str, Any]:
    """Score both encoders over several draws of the shots.

    The shots come from `val`, since a user's films are new to the encoder too.
    """
    start = InitialWeights.of(autoencoder)
    if (stage := start.history[-1])["stage"] != "autoencoder":
        raise SetupError("bad_option", f"{autoencoder} is not a run of `train autoencoder`.")
    config = FewShotConfig(size=stage["schedule"]["size"])
    ill_films = set(select(films, only=[disease]))
    val, test = (select(films, splits=[split]) for split in ("val", "test"))
    others = select(test, without=[disease], strict=False)
    test = select(test, only=[disease], strict=False) + stratified(others, lambda _: _MOST_OF_A_LABEL, 0)
    scored = assessed(Scorer(base, device="cpu").score(val + test))
    passed = {film.record.path: film.outputs["features"] for film in scored}
    val = [replace(f, label=_DISEASE if f in ill_films else _REST) for f in val if f.path in passed]
    test = [film for film in test if film.path in passed]
    ill = np.array([film in ill_films for film in test])
    if len({film.label for film in val}) < 2 or ill.all() or not ill.any():
        message = f"The val and test splits each need films of {disease}, and others, that the gate passes."
        raise SetupError("wrong_classes", message)
    lessons = [draw_shots(val, shots, seed) for seed in range(draws)]
    abnormal = ill | np.array([film.label != NORMAL for film in test])

    frozen = FrozenEncoder(start, config.size)

    def features(films: Sequence[Record]) -> Array:
        return np.stack([passed[film.path] for film in films])

    def scores(chances: Array) -> dict[str, float]:
        matrix = statistics.confusion(~ill, chances < 0.5, 2)
        measures = {
            "sensitivity": round(float(statistics.sensitivity(matrix)), 4),
            "specificity": round(float(statistics.specificity(matrix)), 4),
            "auc": statistics.auc(ill, chances).value,
        }
        if not ill[abnormal].all():
            measures["auc_among_abnormal"] = statistics.auc(ill[abnormal], chances[abnormal]).value
        return measures

    test_features = features(test)
    probed = []
    generative = []
    for seed, drawn in enumerate(lessons):
        announce(f"Draw {seed + 1} of {draws}")
        heads = fit_heads(features(drawn), np.array([film.label == _DISEASE for film in drawn], int))
        probed.append(scores(class_probabilities(heads, test_features)[:, 1]))
        with tempfile.TemporaryDirectory() as folder:
            network = train_few_shot(Path(folder), drawn, frozen, replace(config, seed=seed))
        generative.append(scores(frozen.probabilities(network, test, _DISEASE)))
    return {
        "disease": disease,
        "shots": shots,
        "encoder": f"{base.manifest.name} {base.manifest.version}",
        "data": {"ill": int(ill.sum()), "test": describe(test)},
        "methods": {"Default model": probed, "Autoencoder": generative},
    }
