"""Readings made up without a model, so that the right figures are known."""

from pathlib import Path

import numpy as np

from cxr_triage.inference.manifest import FOUR_CLASSES, Manifest, Thresholds
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.evaluation.readings import Outline, Reading

THRESHOLDS = Thresholds(routine_below=0.1, stat_from=0.4, frontal_from=0.7)
EXTENSIVE = Outline(of_film=0.2, of_lungs=0.7, holds_peak=True)


def manifest_of(labels=FOUR_CLASSES, thresholds=THRESHOLDS):
    return Manifest(
        name="m", version="1", description="", labels=labels, input_size=32, thresholds=thresholds
    )


MANIFEST = manifest_of()


def reading(label, logits, *, manifest=MANIFEST, involved=0.0, outline=None, name="film", **columns):
    """`logits` may be a class, which is then given with near certainty."""
    if isinstance(logits, str):
        logits = [8.0 * (each == logits) for each in manifest.labels]
    record = Record(Path(name), label, "val", **columns)
    return Reading(record, logits=tuple(logits), involved=involved, outline=outline).under(manifest)


def refused(label, outline=None):
    return Reading(Record(Path("film"), label, "val"), refusal="not_chest", outline=outline)


def site(films, *, temperature=1.0, offsets=(0, 0, 0, 0), spread=3.0):
    """Films whose labels follow the probabilities that this temperature and these offsets would give."""
    rng = np.random.default_rng(0)
    true = rng.normal(0, spread, (films, 4))
    labels = (true + rng.gumbel(size=true.shape)).argmax(1)
    logits = (true - offsets) * temperature
    return [reading(FOUR_CLASSES[labels[i]], logits[i], name=f"{i}.png") for i in range(films)]
