"""What `teach` does: logistic regression on the default model's `features`, for classes and findings."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import WEIGHTS, Bundle, Heads
from cxr_triage.inference.manifest import LEAST_AUC, NORMAL, PRIVATE_SCHEME, Code, FindingSpec, Manifest
from cxr_triage.validation import statistics
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import UNSPECIFIED, finding_of
from cxr_triage.validation.catalog.selection import classes_of, describe
from cxr_triage.validation.publishing import check_destination, publish
from cxr_triage.validation.scoring import ScoredFilm, Scorer
from cxr_triage.validation.seen import SeenFilms, union
from cxr_triage.validation.statistics import Array, Estimate
from cxr_triage_training.export.bundling import export_on_encoder
from cxr_triage_training.models.heads import PooledHead

_LOOSENESS = 10.0
"""The inverse of the penalty on the weights, for features that are centred and of length about one."""
_MOST_FOLDS = 10
_LONGEST_CODE = 16
"""DICOM's Code Value holds this many characters."""

_LIMITS = """\
## Limits

This model is a linear layer on the encoder of `{base}`, whose card gives the terms of the encoder's
training data; they apply here too. It was taught from {films} films, and its probabilities are not
calibrated.

The cross-validated figures come from those same films. If the classes came from different hospitals or
machines, they may measure only that difference. Test the model on other films with `cxr-triage evaluate`.
"""


class Taught(NamedTuple):
    """A new bundle, and sentences that say how it did and what it will do."""

    bundle: Bundle
    notes: list[str]


def fit_heads(features: Array, targets: Array) -> Heads:
    """Return a row of weights and a bias for each class. All classes weigh the same in the fit."""
    centre = features.mean(0)
    scale = np.sqrt(features.var(0).sum()) or 1
    regression = LogisticRegression(C=_LOOSENESS, class_weight="balanced", max_iter=1000)
    regression.fit((features - centre) / scale, targets)
    weights = regression.coef_ / scale
    heads = np.column_stack([weights, regression.intercept_ - weights @ centre])
    if len(heads) == 1:  # Two classes have one row. Each gets half, so that each has a heatmap.
        heads = np.vstack([-heads, heads]) / 2
    return heads.astype(np.float32)


def class_probabilities(heads: Heads, features: Array) -> Array:
    """Return a row of the classes' probabilities for each row of features."""
    return np.asarray(softmax(features @ heads[:, :-1].T + heads[:, -1], axis=1))


def teach(
    base: Bundle, records: Sequence[Record], folder: Path, *, version: str | None, overwrite: bool
) -> Taught:
    """Write a classifier of the films' labels, in which each disease that `base` lacks is also a finding."""
    name = folder.resolve().name
    classes = classes_of(records)
    if name == base.manifest.name:
        raise SetupError("bad_option", f"A model named {name} would replace the one that sets priority.")
    check_destination(folder, name, version, overwrite=overwrite)
    folds = _folds(records)
    films = _encode(base, records)
    features = np.stack([film.outputs["features"] for film in films])
    targets = np.array([classes.index(record.label) for record in records])

    chances = _cross_validate(features, targets, folds)
    accuracy = statistics.proportion(chances.argmax(1) == targets)
    notes = [f"Cross-validated accuracy over {', '.join(classes)}: {_in_words(accuracy, '.0%')}."]
    diseases = {label: targets == index for index, label in enumerate(classes) if not _is_negative(label)}
    areas = {
        label: _checked_auc(label, positive, _cross_validate(features, positive, folds)[:, 1], records)
        for label, positive in diseases.items()
    }
    specs = [_finding(label, areas[label]) for label in _new_findings(base, classes, notes)]
    heads = [np.diff(fit_heads(features, diseases[spec.name]), axis=0) for spec in specs]
    for spec in specs:
        area = _in_words(areas[spec.name], ".2f")
        effect = "makes a film urgent" if spec.raises_priority else f"raises no priority under {LEAST_AUC}"
        notes.append(f"The finding {spec.name} has a cross-validated AUC of {area}, and {effect}.")

    encoder = f"{base.manifest.name} {base.manifest.version}"
    manifest = Manifest(
        format=2,
        name=name,
        version="1.0.0",
        description=f"Tells {', '.join(classes)} apart, taught from {len(records)} films.",
        labels=tuple(classes),
        input_size=base.manifest.input_size,
        findings=tuple(specs),
        encoder=base.manifest.checksums[WEIGHTS],
        training={"encoder": encoder, "data": describe(records)},
        figures={
            "cross_validation": {
                "accuracy": accuracy.model_dump(),
                "auc": {label: area.model_dump() for label, area in areas.items()},
            }
        },
    )
    seen = SeenFilms.of(base) | SeenFilms(learned=union(film.digests for film in films))
    limits = _LIMITS.format(base=encoder, films=len(records))
    with tempfile.TemporaryDirectory() as scratch:
        classifier = PooledHead.of(fit_heads(features, targets))
        draft = export_on_encoder(
            base, classifier, Path(scratch), manifest, np.vstack(heads) if heads else None
        )
        bundle = publish(draft, folder, seen=seen, version=version, authored=limits, overwrite=overwrite)
    return Taught(bundle, notes)


def _encode(base: Bundle, records: Sequence[Record]) -> list[ScoredFilm]:
    """Send the films through the gate, so that the model learns from what it will be given."""
    films = Scorer(base, device="cpu").score(records)
    for film in films:
        if film.refusal:
            raise SetupError(
                "refused_film", f"{film.record.path} would be refused by the service: {film.refusal}."
            )
    return films


def _folds(records: Sequence[Record]) -> list[tuple[Array, Array]]:
    """Return the indices that each fold learns from and holds out. One patient's films stay together."""
    labels = np.array([record.label for record in records])
    groups = [record.group or str(record.path) for record in records]
    label, fewest = Counter(
        label for label, _ in sorted(set(zip(labels, groups, strict=True)))
    ).most_common()[-1]
    folds = (
        list(StratifiedGroupKFold(min(fewest, _MOST_FOLDS)).split(labels, labels, groups))
        if fewest > 1
        else []
    )
    folds = [(seen, unseen) for seen, unseen in folds if len(unseen)]
    if not folds or any(set(labels[seen]) != set(labels) for seen, _ in folds):
        raise SetupError(
            "too_few_films", f"Each class needs films of several patients, and {label} has {fewest}."
        )
    return folds


def _cross_validate(features: Array, targets: Array, folds: Sequence[tuple[Array, Array]]) -> Array:
    """Return each film's class probabilities from the fold that held it out."""
    chances = np.zeros((len(targets), len(set(targets))))
    for seen, unseen in folds:
        chances[unseen] = class_probabilities(fit_heads(features[seen], targets[seen]), features[unseen])
    return chances


def _is_negative(label: str) -> bool:
    return label in (NORMAL, "other", UNSPECIFIED) or label.startswith("not_")


def _checked_auc(label: str, positive: Array, scores: Array, records: Sequence[Record]) -> Estimate:
    """Return the AUC, within sites where they allow it, and refuse one that chance could explain."""
    sites = [record.site for record in records]
    area = statistics.mean_site_auc(positive, scores, sites) or statistics.auc(positive, scores)
    if area.low <= 0.5:
        cause = f"{label} is told from the rest no better than by chance: its AUC is {_in_words(area, '.2f')}"
        raise SetupError(
            "no_better_than_chance", f"{cause}. Nothing was written. Check the labels, or add films."
        )
    return area


def _new_findings(base: Bundle, classes: Sequence[str], notes: list[str]) -> list[str]:
    """Return the classes that become findings, and add to `notes` why any others do not."""
    diseases = [label for label in classes if not _is_negative(label)]
    if len(diseases) == len(classes):
        notes.append("No class is `normal` or starts with `not_`, so this model adds no finding to triage.")
        return []
    known = [
        label for label in diseases if finding_of(label) in {spec.name for spec in base.manifest.looks_for}
    ]
    notes += [
        f"{base.manifest.name} looks for {label} itself. To improve that, use `calibrate`." for label in known
    ]
    return [label for label in diseases if label not in known]


def _finding(label: str, area: Estimate) -> FindingSpec:
    words = label.replace("_", " ")
    code = Code(value=label[:_LONGEST_CODE], scheme=PRIVATE_SCHEME, meaning=words.capitalize()[:64])
    return FindingSpec(name=label, words=words, code=code, threshold=0.5, auc=area.value)


def _in_words(estimate: Estimate, form: str) -> str:
    return f"{estimate.value:{form}} (95% interval {estimate.low:{form}} to {estimate.high:{form}})"
