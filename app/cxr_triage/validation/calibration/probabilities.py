"""A temperature and an offset for each label, by the likelihood of labels that may be partial."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import logsumexp

from cxr_triage.inference.manifest import Calibration, Manifest
from cxr_triage.validation.catalog.labels import allowed
from cxr_triage.validation.evaluation.readings import Reading

_SPREAD = 0.5
"""The prior's standard deviation round the present offsets, and round the present temperature's logarithm."""


def fit_calibration(
    readings: Sequence[Reading], manifest: Manifest, *, free: Collection[str], balanced: bool
) -> Calibration:
    """Only the offsets of the `free` labels change.

    If `balanced`, their changes sum to zero, since to raise them all would be to lower the others.
    """
    labels, present = manifest.labels, manifest.calibration
    logits = np.array([r.logits for r in readings]).reshape(-1, len(labels))
    right = np.array([allowed(r.record.label, labels) for r in readings], bool).reshape(logits.shape)
    offsets = np.array([present.offsets.get(label, 0.0) for label in labels])
    moves = np.diag([float(label in free) for label in labels])
    if balanced and free:
        moves -= np.outer(moves.diagonal(), moves.diagonal()) / len(free)

    def changed(steps: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        return present.temperature * np.exp(steps[0]), offsets + moves @ steps[1:]

    def cost(steps: NDArray[np.float64]) -> float:
        temperature, shifts = changed(steps)
        scaled = logits / temperature + shifts
        surprise = logsumexp(scaled, 1) - logsumexp(np.where(right, scaled, -np.inf), 1)
        return float(surprise.sum() + steps @ steps / (2 * _SPREAD**2))

    start = np.zeros(1 + len(labels))
    temperature, shifts = changed(minimize(cost, start, method="L-BFGS-B", bounds=[(-8, 8)] * len(start)).x)
    return Calibration(
        temperature=float(f"{temperature:.5g}"),
        offsets=dict(zip(labels, shifts.round(4).tolist(), strict=True)),
    )
