"""The findings that `train robust` can learn, and how their thresholds are fitted for a release."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import (
    LEAST_AUC,
    OPACITY,
    OPACITY_SPEC,
    Code,
    FindingSpec,
    Manifest,
    Thresholds,
)
from cxr_triage.validation.calibration.classes import fit_calibration
from cxr_triage.validation.calibration.thresholds import (
    films_needed,
    fit_stat_from,
    threshold_for_sensitivity,
)
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.scoring import ScoredFilm, assessed, thresholds_of
from cxr_triage.validation.statistics import mean_site_auc

_SENSITIVITY = 0.93
"""This share of films with an opacity is to be flagged. docs/model.md shows what a higher one would cost."""
_SPECIFICITY = 0.975
"""Each other finding leaves this share of normal films alone, since its false alarms add to opacity's."""
_SICK_SPECIFICITY = 0.9
"""It also leaves alone this share of all the films that are not known to show it, sick ones included."""
_STAT_SPECIFICITY = 0.995
"""This share of those films is not made stat by it."""
_NOT_LOOKED_FOR = ("misplaced tubes or lines", "fractures", "nodules")

_SPECS = (
    OPACITY_SPEC,
    FindingSpec(
        name="effusion",
        words="pleural effusion",
        code=Code(value="60046008", scheme="SCT", meaning="Pleural effusion"),
        threshold=0.5,
    ),
    FindingSpec(
        name="cardiomegaly",
        words="cardiomegaly",
        code=Code(value="8186001", scheme="SCT", meaning="Cardiomegaly"),
        threshold=0.5,
        sided=False,
    ),
    FindingSpec(
        name="pneumothorax",
        words="pneumothorax",
        code=Code(value="36118008", scheme="SCT", meaning="Pneumothorax"),
        threshold=0.5,
        stat_from=0.9,
        sided=False,  # Its map lies on the wrong side too often to name one.
    ),
)

KNOWN_FINDINGS = {spec.name: spec for spec in _SPECS}


def declare_findings(manifest: Manifest, names: Sequence[str], *, frontal_from: float) -> Manifest:
    """Make a classifier's manifest one that triages. Until it is fitted, no film is routine."""
    specs = [KNOWN_FINDINGS[name] for name in names]
    update = {
        "format": 2,
        "narrow_weights": True,
        "findings": tuple(s.model_copy(update={"threshold": 0.0}) if s.name == OPACITY else s for s in specs),
        "thresholds": Thresholds(stat_from=0.5, frontal_from=frontal_from),
        "not_looked_for": (*(spec.words for spec in _SPECS if spec not in specs), *_NOT_LOOKED_FOR),
        # A small pneumothorax is a line too fine for the model's input, and the most harmful to miss.
        "not_ruled_out": tuple(spec.words for spec in specs if spec.stat_from),
    }
    return manifest.model_copy(update=update)


def fit_triage(bundle: Bundle, films: Sequence[ScoredFilm]) -> tuple[Manifest, list[str]]:
    """Fit the calibration and every threshold with each site weighing the same, and say what falls short."""
    films = assessed(films)
    notes: list[str] = []
    findings = tuple(_fit_finding(spec, films, notes) for spec in bundle.manifest.findings)
    calibration = fit_calibration(films, bundle.manifest)
    manifest = bundle.manifest.model_copy(update={"findings": findings, "calibration": calibration})
    stat_from = fit_stat_from([film.under(replace(bundle, manifest=manifest)) for film in films])
    if stat_from is None:
        share = thresholds_of(manifest).stat_from
        return manifest, [*notes, f"Too few films are outlined to fit stat_from, so it stays at {share:.0%}."]
    thresholds = thresholds_of(manifest).model_copy(update={"stat_from": stat_from})
    return manifest.model_copy(update={"thresholds": thresholds}), notes


def can_fit_threshold(finding: str, films: Sequence[Record]) -> bool:
    """Say whether there are enough films: sick ones for opacity, and normal ones for any other finding."""
    if finding == OPACITY:
        return sum(bool(film.shows(finding)) for film in films) >= films_needed(_SENSITIVITY)
    return sum(film.is_normal and film.shows(finding) is False for film in films) >= films_needed(
        _SPECIFICITY
    )


def _fit_finding(spec: FindingSpec, films: Sequence[ScoredFilm], notes: list[str]) -> FindingSpec:
    def reached_by(share: float, some: Sequence[ScoredFilm], sign: int = 1) -> float:
        scores = [sign * film.findings[spec.name] for film in some]
        return round(sign * threshold_for_sensitivity(scores, share, [film.record.site for film in some]), 4)

    positive = [film for film in films if film.record.shows(spec.name)]
    negative = [film for film in films if film.record.shows(spec.name) is False]
    normal = [film for film in negative if film.record.is_normal]
    known = [*positive, *negative]
    shown = np.arange(len(known)) < len(positive)
    auc = mean_site_auc(shown, [f.findings[spec.name] for f in known], [f.record.site for f in known])
    update: dict[str, float | None] = {"auc": auc.value if auc else None}
    if not can_fit_threshold(spec.name, [film.record for film in films]):
        notes.append(f"There are too few val films to fit the threshold of {spec.name}.")
    elif spec.name == OPACITY:
        update["threshold"] = reached_by(_SENSITIVITY, positive)
    else:
        others = [film for film in films if not film.record.shows(spec.name)]
        limits = reached_by(_SPECIFICITY, normal, -1), reached_by(_SICK_SPECIFICITY, others, -1)
        update["threshold"] = max(limits)
        if spec.stat_from:
            update["stat_from"] = max(reached_by(_STAT_SPECIFICITY, others, -1), 0.5)
    if auc and auc.value < LEAST_AUC:
        notes.append(f"The AUC of {spec.name} is {auc.value:.2f}, so it raises no priority.")
    return spec.model_copy(update=update)
