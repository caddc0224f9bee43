"""Scored films that are made up without a graph, so that the right figures are known."""

from pathlib import Path

import numpy as np

from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import FOUR_CLASSES, OPACITY_SPEC, Manifest, Thresholds
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.scoring import Outline, ScoredFilm

FORMAT_1_THRESHOLDS = Thresholds(routine_below=0.1, stat_from=0.4, frontal_from=0.7)
EXTENSIVE = Outline(of_film=0.2, of_lungs=0.7, holds_peak=True)
FINDINGS = ("opacity", "effusion", "pneumothorax")
CHANNELS = 8


def bundle_of(labels=FOUR_CLASSES, thresholds=FORMAT_1_THRESHOLDS):
    """Return a format-1 bundle."""
    manifest = Manifest(
        name="m", version="1", description="", labels=labels, input_size=32, thresholds=thresholds
    )
    return Bundle(Path(), manifest)


def _format_2():
    specs = [OPACITY_SPEC.model_copy(update={"name": name, "words": name}) for name in FINDINGS]
    specs[-1] = specs[-1].model_copy(update={"stat_from": 0.9})
    thresholds = Thresholds(stat_from=0.4, frontal_from=0.7)
    changes = {"format": 2, "findings": tuple(specs), "thresholds": thresholds}
    return Bundle(Path(), FORMAT_1.manifest.model_copy(update=changes), np.eye(3, CHANNELS + 1, dtype="f4"))


FORMAT_1 = bundle_of()
FORMAT_2 = _format_2()
"""The logit of each of its findings is one of the first three features."""


def scored(label, logits, *, bundle=FORMAT_1, involved=0.0, outline=None, name="film", **columns):
    """Return a film with these class logits. They may be a class, which is then nearly certain."""
    if isinstance(logits, str):
        logits = [8.0 * (each == logits) for each in bundle.manifest.labels]
    record = Record(Path(name), label, "val", **columns)
    outputs = {"logits": np.array(logits, "f4")}
    return ScoredFilm(record, outputs=outputs, involved=involved, outline=outline).under(bundle)


def found(label, features, *, bundle=FORMAT_2, involved=0.0, name="film", **columns):
    """Return a film with these first features. The others are far from any threshold."""
    record = Record(Path(name), label, "val", **columns)
    padded = np.array([*features, *[-6.0] * (CHANNELS - len(features))], "f4")
    return ScoredFilm(record, outputs={"features": padded}, involved=involved).under(bundle)


def refused(label, outline=None):
    """Return a film that the gate refused."""
    return ScoredFilm(Record(Path("film"), label, "val"), refusal="not_chest", outline=outline)


def classified_site(films, *, temperature=1.0, offsets=(0, 0, 0, 0), bundle=FORMAT_1):
    """Return films whose labels follow the probabilities that this temperature and these offsets give."""
    rng = np.random.default_rng(0)
    true = rng.normal(0, 3, (films, 4))
    labels = (true + rng.gumbel(size=true.shape)).argmax(1)
    logits = (true - offsets) * temperature
    return [scored(FOUR_CLASSES[labels[i]], logits[i], name=f"{i}.png", bundle=bundle) for i in range(films)]


def site(sick, normal, *, shift=0.0, gap=4.0, hidden=0.0, label="lung_opacity", seed=0, bundle=FORMAT_2):
    """Return a hospital's films, whose opacity logits are `gap` apart by label and all moved by `shift`.

    A feature that the head ignores tells the labels apart by `hidden`. One sick film in five is extensive.
    """
    rng = np.random.default_rng(seed)
    films = []
    for index in range(sick + normal):
        is_sick = index < sick
        is_extensive = is_sick and index % 5 == 0
        features = rng.normal(size=CHANNELS) - 6
        features[0] += 6 + shift + gap * (is_sick - 0.5) + 2 * is_extensive
        features[3] += hidden * is_sick
        kind = label if is_sick else "normal"
        given = {"bundle": bundle, "involved": 0.8 * is_extensive, "name": f"{seed}-{index}"}
        if bundle.manifest.format == 1:
            films.append(scored(kind, [features[0], -9, 0, -9], **given))
        else:
            films.append(found(kind, features, **given))
    return films
