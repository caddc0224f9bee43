"""Tuning what triage uses to a site's films: each finding's threshold, and perhaps its head."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import NORMAL, OPACITY, Calibration, FindingSpec, Manifest
from cxr_triage.triage.priority import Priority, decide
from cxr_triage.validation.calibration.heads import head_logits, refit_head
from cxr_triage.validation.calibration.thresholds import films_needed, threshold_for_sensitivity
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import ABNORMAL
from cxr_triage.validation.catalog.selection import deal
from cxr_triage.validation.scoring import ScoredFilm, can_be_stat, thresholds_of
from cxr_triage.validation.statistics import Array

FOLDS = 5
FEWEST_CLEAR = 20

type Tuned = Callable[[float], Bundle]
"""A fit, which gives the bundle for any sensitivity. The bundle is not on disk yet."""

_FEWEST_FOR_HEAD = 10
_SURE = 30.0
"""This logit stands for certainty."""
_STAT_MARGIN = 1.0
"""The sick films that were stat stay this far, in logits, above the point where they would not be."""
_EVEN_ODDS = 0.25
"""In format 1, this is the urgency of a clear film that is as likely abnormal as not."""


def raising(manifest: Manifest) -> list[FindingSpec]:
    """Return the findings that can raise a film's priority, with opacity first."""
    specs = [spec for spec in manifest.looks_for if spec.raises_priority]
    return sorted(specs, key=lambda spec: spec.name != OPACITY)


def should_find(record: Record, name: str, manifest: Manifest) -> bool | None:
    """Say whether a finding should be present in a film. None is unknown.

    A film that is abnormal in no way that the model looks for by name is left to opacity, the most general.
    """
    shows = record.shows(name)
    if shows is None and name == OPACITY and record.shows(ABNORMAL):
        return None if any(record.shows(spec.name) for spec in raising(manifest)) else True
    return shows


def is_sick(record: Record, manifest: Manifest) -> bool:
    """Say whether the model should raise this film above routine."""
    return any(should_find(record, spec.name, manifest) for spec in raising(manifest))


def is_clear(record: Record, manifest: Manifest) -> bool:
    """Say whether a flag would be a false alarm: the film is normal or, for an add-on, lacks its findings."""
    if manifest.is_add_on:
        return all(record.shows(spec.name) is False for spec in manifest.findings)
    return record.is_normal


def folds_of(films: Sequence[ScoredFilm]) -> Iterator[Array]:
    """Yield a mask of the films that each fold holds out. One patient's films are held out together."""
    parts = np.array(deal([film.record for film in films], [1] * FOLDS))
    return (parts == fold for fold in np.unique(parts))


def films_lacking(films: Sequence[ScoredFilm], manifest: Manifest, sensitivity: float) -> dict[str, int]:
    """Return how many more films each finding needs before its threshold can be tuned, which may be none."""
    needed = films_needed(sensitivity)
    lacking = {}
    for spec in raising(manifest):
        own = sum(bool(should_find(film.record, spec.name, manifest)) for film in films)
        lacking[spec.name] = max(needed - own, 0)
        if spec.name == OPACITY:  # It answers for all sick films, so they count towards its threshold.
            sick = sum(is_sick(film.record, manifest) for film in films)
            lacking[OPACITY] = max(needed - sick, _FEWEST_FOR_HEAD - own, 0)
    return lacking


def can_refit(spec: FindingSpec, manifest: Manifest) -> bool:
    """Say whether a finding's head may change. If its probability makes a film stat, that could lose one."""
    return manifest.format > 1 and not can_be_stat(spec)


def tune(bundle: Bundle, films: Sequence[ScoredFilm], names: Collection[str], *, refit: bool) -> Tuned:
    """Fit the findings in `names` to films that `bundle` scored. With `refit`, their heads change too."""
    manifest = bundle.manifest
    if not any(is_sick(film.record, manifest) for film in films):
        return lambda _: bundle
    if manifest.format == 1:
        return lambda sensitivity: _tune_format_1(bundle, films, sensitivity)
    heads = bundle.heads.copy()
    logits = {}
    for row, spec in enumerate(manifest.findings):
        logits[spec.name] = _logits([film.findings[spec.name] for film in films])
        if refit and spec.name in names and can_refit(spec, manifest):
            heads[row], logits[spec.name] = _cross_fit(heads[row], films, spec.name, manifest)

    def tuned(sensitivity: float) -> Bundle:
        findings = _thresholds(manifest, films, logits, names, sensitivity)
        return replace(bundle, manifest=manifest.model_copy(update={"findings": findings}), heads=heads)

    return tuned


def _cross_fit(
    head: Array, films: Sequence[ScoredFilm], name: str, manifest: Manifest
) -> tuple[Array, Array]:
    """Return the mean of a head refitted in each fold, and each film's logit from the fold that left it out.

    A head scores its own films too well, so a threshold from those scores would miss new sick films.
    """
    features = np.stack([film.outputs["features"] for film in films])
    truths = [should_find(film.record, name, manifest) for film in films]
    known = np.array([truth is not None for truth in truths])
    positive = np.array(list(map(bool, truths)))
    fitted = []
    logits = np.zeros(len(films))
    for held_out in folds_of(films):
        fitted.append(refit_head(head, features[known & ~held_out], positive[known & ~held_out]))
        logits[held_out] = head_logits(fitted[-1], features[held_out])
    mean = np.mean(fitted, 0)
    stat = _stat_by_extent(films, manifest)
    if name == OPACITY and stat.any():
        lift = max(_STAT_MARGIN - logits[stat].min(), 0)
        mean[-1] += lift
        logits += lift
    return mean, logits


def _thresholds(
    manifest: Manifest,
    films: Sequence[ScoredFilm],
    logits: dict[str, Array],
    names: Collection[str],
    sensitivity: float,
) -> tuple[FindingSpec, ...]:
    """Return the findings with thresholds at which this share of each one's films is not left routine.

    A threshold rises only as far as the finding alone keeps the sensitivity. It falls only as far as is
    needed for the films that no other finding flags, since each step down flags more normal films.
    """
    specs = {spec.name: spec for spec in manifest.findings}
    clear = np.array([is_clear(film.record, manifest) for film in films])
    sick = np.array([is_sick(film.record, manifest) for film in films])
    own = {name: np.array([bool(should_find(f.record, name, manifest)) for f in films]) for name in names}
    tunable = [spec.name for spec in raising(manifest) if spec.name in names and own[spec.name].any()]

    def place(name: str, threshold: float) -> None:
        rounded = float(f"{expit(threshold):.6g}")
        specs[name] = specs[name].model_copy(update={"threshold": rounded})

    def flagged_by(spec: FindingSpec) -> Array:
        pairs = zip(expit(logits[spec.name]).tolist(), films, strict=True)
        decisions = (decide(spec, p, film.involved, thresholds_of(manifest)) for p, film in pairs)
        return np.array([decision.priority is not Priority.ROUTINE for decision in decisions])

    def settle(name: str, groups: Sequence[Array]) -> None:
        caught = np.zeros(len(films), bool)
        for other in specs.keys() - {name}:
            caught |= flagged_by(specs[other])
        scores = np.where(caught, _SURE, logits[name])
        needed = min(threshold_for_sensitivity(scores[group], sensitivity) for group in groups)
        place(name, min(ceilings[name], _centred(needed, logits[name][clear])))

    # Opacity answers for all sick films, but the easy ones must not hide its misses among its own.
    named = np.array([bool(film.record.shows(OPACITY)) for film in films])
    for_opacity = [sick, named] if named.sum() >= films_needed(sensitivity) else [sick]

    ceilings: dict[str, float] = {}
    for name in tunable:
        alone = _centred(threshold_for_sensitivity(logits[name][own[name]], sensitivity), logits[name][clear])
        if name == OPACITY:  # An extensive opacity under even odds is stat only while it is present.
            unlikely = logits[name][_stat_by_extent(films, manifest) & (logits[name] < 0)]
            alone = min(alone, unlikely.min(initial=_SURE) - _STAT_MARGIN)
        ceilings[name] = max(alone, float(_logits(specs[name].threshold)))
        place(name, ceilings[name])
    for name in tunable:
        settle(name, [own[name], *for_opacity] if name == OPACITY else [own[name]])
    if OPACITY in tunable:  # The others now flag more, so opacity may not need to go as low.
        settle(OPACITY, [*for_opacity, *(own[name] for name in tunable)])
    return tuple(specs.values())


def _tune_format_1(bundle: Bundle, films: Sequence[ScoredFilm], sensitivity: float) -> Bundle:
    """Tune the two values that decide whether a format-1 bundle leaves a film routine.

    They act as one scale. Below 0 it lowers `routine_below` from even odds, and above 0 it raises the offset
    of `normal`, since any film that is likelier abnormal than not is flagged.
    """
    manifest = bundle.manifest
    abnormal = np.array([film.findings[OPACITY] for film in films])
    involved = np.array([film.involved for film in films])
    urgency = (abnormal + involved) / 2
    room = _logits(abnormal) - _logits(2 * _EVEN_ODDS - involved)
    scores = np.where(urgency < _EVEN_ODDS, np.log(np.maximum(urgency, 1e-9) / _EVEN_ODDS), room)
    sick = np.array([is_sick(film.record, manifest) for film in films])
    clear = np.array([film.record.is_normal for film in films])
    step = _centred(threshold_for_sensitivity(scores[sick], sensitivity), scores[clear])

    # The offset must neither cost a stat film nor give the label `normal` to more sick films than it may.
    leads = np.array([_lead_over_normal(film) for film in films])
    limits = [threshold_for_sensitivity(leads[sick], sensitivity)]
    limits += (_logits(abnormal)[_stat_by_extent(films, manifest)] - _STAT_MARGIN).tolist()
    offsets = dict(manifest.calibration.offsets)
    offsets[NORMAL] = round(offsets.get(NORMAL, 0) + max(min(step, *limits), 0), 4)
    routine_below = float(f"{_EVEN_ODDS * math.exp(min(step, 0)):.4g}")
    changes = {
        "calibration": Calibration(temperature=manifest.calibration.temperature, offsets=offsets),
        "thresholds": thresholds_of(manifest).model_copy(update={"routine_below": routine_below}),
    }
    return replace(bundle, manifest=manifest.model_copy(update=changes))


def _lead_over_normal(film: ScoredFilm) -> float:
    best = max(probability for label, probability in film.classes.items() if label != NORMAL)
    return math.log(max(best, 1e-12) / max(film.classes[NORMAL], 1e-12))


def _stat_by_extent(films: Sequence[ScoredFilm], manifest: Manifest) -> Array:
    """Mark the films that are stat for the extent of their opacity, and not known to be normal."""
    least = thresholds_of(manifest).stat_from
    return np.array(
        [f.priority is Priority.STAT and f.involved >= least and not f.record.is_normal for f in films]
    )


def _centred(threshold: float, clear: Array) -> float:
    """Lower a threshold half way to the next normal film, which gains sensitivity and flags none of them."""
    below = clear[clear < threshold]
    return (threshold + below.max()) / 2 if len(below) else threshold


def _logits(probabilities: object) -> Array:
    return np.asarray(np.clip(logit(np.clip(np.asarray(probabilities, float), 0, 1)), -_SURE, _SURE))
