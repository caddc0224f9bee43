"""A new classifier on the default model's encoder: logistic regression over its `features` output."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from cxr_triage.errors import FilmError, SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.pipeline import Pipeline
from cxr_triage.validation.card import write_card
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import on_all_cores, read_film
from cxr_triage.validation.catalog.selection import classes_of, describe
from cxr_triage.validation.statistics import proportion
from cxr_triage_training.export.bundling import export_on_encoder
from cxr_triage_training.models.heads import PooledHead

Encoded = NDArray[np.float32] | FilmError
"""A film's features, or why it was refused."""

_LOOSENESS = 10.0
"""The inverse of the penalty on the weights, for features that are centred and of length about one."""

_LIMITS = """\
## Limits

This model is a linear layer on the encoder of `{base}`, whose card gives the terms of the encoder's
training data; they apply here too. It was taught from {films} films, and its probabilities are not
calibrated.

The cross-validated accuracy comes from those same films. If the classes came from different hospitals or
machines, it may measure only that difference. Test the model on other films with `cxr-triage evaluate`.
"""


def fit_probe(features: NDArray[np.float32], targets: NDArray[np.int_]) -> PooledHead:
    """Each class weighs the same, however many films it has."""
    centre, scale = features.mean(0), np.sqrt(features.var(0).sum()) or 1
    regression = LogisticRegression(C=_LOOSENESS, class_weight="balanced", max_iter=1000)
    regression.fit((features - centre) / scale, targets)
    weight = regression.coef_ / scale
    bias = regression.intercept_ - weight @ centre
    if len(weight) == 1:  # Two classes have one row. Each gets half, so that each has a heatmap.
        weight, bias = np.vstack([-weight, weight]) / 2, np.hstack([-bias, bias]) / 2
    head = PooledHead(features.shape[1], len(weight))
    head.linear.load_state_dict({"weight": torch.from_numpy(weight), "bias": torch.from_numpy(bias)})
    return head.requires_grad_(False)


def teach(base: Bundle, films: Sequence[Record], folder: Path, *, version: str) -> Bundle:
    name, classes = folder.resolve().name, classes_of(films)
    label, fewest = Counter(film.label for film in films).most_common()[-1]
    if fewest < 2:
        raise SetupError("too_few_films", f"Each class needs two films or more, and {label} has one.")
    if name == base.manifest.name:
        raise SetupError("bad_option", f"A model named {name} would replace the one that sets priority.")
    encoded = encode(base, films)
    features = np.stack([_features(film, encoded[film]) for film in films])
    targets = np.array([classes.index(film.label) for film in films])
    right = _cross_validate(features, targets, folds=min(fewest, 10))
    encoder = f"{base.manifest.name} {base.manifest.version}"
    manifest = Manifest(
        name=name,
        version=version,
        description=f"Tells {', '.join(classes)} apart, taught from {len(films)} films.",
        labels=tuple(classes),
        input_size=base.manifest.input_size,
        training={"encoder": encoder, "data": describe(films)},
        figures={"cross_validation": {"accuracy": proportion(right).model_dump()}},
    )
    bundle = export_on_encoder(base, fit_probe(features, targets), folder, manifest)
    write_card(bundle, authored=_LIMITS.format(base=encoder, films=len(films)))
    return bundle


def encode(base: Bundle, films: Sequence[Record]) -> dict[Record, Encoded]:
    """Through the gate, so that a model learns from what it will be given."""
    pipeline = Pipeline({base.manifest.name: base}, device="cpu", default=base.manifest.name)

    def features(film: Record) -> Encoded:
        try:
            return pipeline.assess(read_film(film.path)).outputs["features"]
        except FilmError as refusal:
            return refusal

    return dict(zip(films, on_all_cores(features, films, "Encoding films"), strict=True))


def _features(film: Record, encoded: Encoded) -> NDArray[np.float32]:
    if isinstance(encoded, FilmError):
        raise SetupError("refused_film", f"{film.path}: {encoded}") from encoded
    return encoded


def _cross_validate(
    features: NDArray[np.float32], targets: NDArray[np.int_], *, folds: int
) -> NDArray[np.bool_]:
    right = np.zeros(len(targets), bool)
    for seen, unseen in StratifiedKFold(folds).split(features, targets):
        logits = fit_probe(features[seen], targets[seen]).linear(torch.from_numpy(features[unseen]))
        right[unseen] = logits.argmax(1).numpy() == targets[unseen]
    return right
