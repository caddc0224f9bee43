"""The calibration of a bundle's classes: a temperature and offsets, fitted to labels that may be partial."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp

from cxr_triage.inference.manifest import Calibration, Manifest
from cxr_triage.validation.catalog.labels import right_answers
from cxr_triage.validation.scoring import ScoredFilm
from cxr_triage.validation.statistics import Array

FEWEST_OF_CLASS = 10

_SPREAD = 0.5
"""The prior's standard deviation round the present offsets, and round the present temperature's logarithm."""


def scorable(films: Sequence[ScoredFilm], manifest: Manifest) -> list[ScoredFilm]:
    """Return the films that have logits, and a label that makes some classes right and others wrong."""
    return [f for f in films if "logits" in f.outputs and right_answers(f.record.label, manifest.labels)]


def free_classes(films: Sequence[ScoredFilm], manifest: Manifest) -> set[str]:
    """Return the classes that have enough films for an offset, or none if nothing could be told apart."""
    answers = [right_answers(film.record.label, manifest.labels) for film in scorable(films, manifest)]
    free = {label for label in manifest.labels if answers.count(frozenset({label})) >= FEWEST_OF_CLASS}
    others = sum(not right & free for right in answers)
    return free if len(free) > 1 or others >= FEWEST_OF_CLASS else set()


def fit_calibration(
    films: Sequence[ScoredFilm],
    manifest: Manifest,
    *,
    free: Collection[str] | None = None,
    equal_labels: bool = False,
) -> Calibration:
    """Fit by likelihood, drawn towards the manifest's calibration, which is kept if films are too few.

    Only the offsets of the `free` classes change, by default those with enough films. The probabilities take
    on these films' mix of labels or, with `equal_labels`, an even mix.
    """
    free = free_classes(films, manifest) if free is None else free
    films = scorable(films, manifest)
    present = manifest.calibration
    if not free or not films:
        return present
    labels = manifest.labels
    logits = np.stack([film.outputs["logits"] for film in films]).astype(float)
    right = np.array([[name in right_answers(f.record.label, labels) for name in labels] for f in films])
    counts = Counter(film.record.label for film in films)
    weights = np.array(
        [1 / max(counts[f.record.label], FEWEST_OF_CLASS) if equal_labels else 1 for f in films]
    )
    weights = weights / weights.mean()
    offsets = np.array([present.offsets.get(label, 0.0) for label in labels])
    is_free = np.array([label in free for label in labels])
    moves = np.diag(is_free.astype(float))
    # To raise all the free classes would be to lower the others, of which these films then say nothing.
    if np.sum(~right[:, is_free].any(1)) < FEWEST_OF_CLASS:
        moves -= np.outer(is_free, is_free) / len(free)

    def changed(steps: Array) -> tuple[float, Array]:
        return present.temperature * np.exp(steps[0]), offsets + moves @ steps[1:]

    def cost(steps: Array) -> float:
        temperature, shifts = changed(steps)
        scaled = logits / temperature + shifts
        surprise = logsumexp(scaled, 1) - logsumexp(np.where(right, scaled, -np.inf), 1)
        return float(surprise @ weights + steps @ steps / (2 * _SPREAD**2))

    start = np.zeros(1 + len(labels))
    temperature, shifts = changed(minimize(cost, start, method="L-BFGS-B", bounds=[(-8, 8)] * len(start)).x)
    return Calibration(
        temperature=float(f"{temperature:.5g}"),
        offsets=dict(zip(labels, shifts.round(4).tolist(), strict=True)),
    )
