"""The search for a better bundle: each way to fit one is cross-validated, and kept only if it is better."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Calibration
from cxr_triage.validation.calibration import classes, tuning
from cxr_triage.validation.calibration.judgement import (
    Judgement,
    flagged,
    judge_classes,
    judge_triage,
)
from cxr_triage.validation.scoring import ScoredFilm, assessed

FEWEST_FILMS = 30


@dataclass(frozen=True)
class Aims:
    """What the user asks of a calibration."""

    sensitivity: float = 0.95
    max_flagged: float = 0.5
    """No gain in sensitivity may raise the share of normal films that are flagged above this."""
    offsets: Mapping[str, float] = field(default_factory=dict)
    """These are added to the logits of the classes."""


@dataclass(frozen=True)
class Attempt:
    """One way of fitting, and how it did."""

    changes: str
    """This says in words what was fitted."""
    bundle: Bundle
    """This is the fit to all the films."""
    after: list[ScoredFilm]
    """Each film is scored by a fit that saw neither it nor its group."""
    judgement: Judgement
    at_sensitivity: Callable[[float], list[ScoredFilm]] | None = None
    """For triage, this gives `after` for another sensitivity."""


@dataclass(frozen=True)
class Outcome:
    """What the search found."""

    before: list[ScoredFilm]
    after: list[ScoredFilm]
    """These are cross-validated. They show the new bundle or, if there is none, the best attempt."""
    bundle: Bundle | None
    """This is the better bundle, if there is one. It is not on disk yet."""
    triage: Attempt | None
    notes: list[str]


def search(base: Bundle, films: Sequence[ScoredFilm], aims: Aims) -> Outcome:
    """Find a bundle that is better than `base` on films like these, which `base` has scored."""
    before = assessed(films)
    if len(before) < FEWEST_FILMS:
        cause = (
            f"Calibration needs {FEWEST_FILMS} labelled films that the model assesses, and has {len(before)}"
        )
        raise SetupError("too_few_films", f"{cause}. Add {FEWEST_FILMS - len(before)} more, and better 100.")
    manifest = base.manifest
    notes: list[str] = []
    bundle = base
    after = before

    # In format 1 the classes set the priority, so they change only as far as triage needs.
    if not (manifest.format == 1 and manifest.thresholds):
        class_fit = _best_classes(base, before, aims)
        notes += _verdict(class_fit, len(before))
        if class_fit and class_fit.judgement.is_better:
            bundle = class_fit.bundle
        if class_fit and (class_fit.judgement.is_better or not manifest.looks_for):
            after = class_fit.after
    if aims.offsets:
        bundle = _with_offsets(bundle, aims.offsets)
        notes.append("The offsets that you gave were added. The figures count them without cross-validation.")
        after = [film.under(bundle) for film in before]

    triage = _best_triage(bundle, before, aims, notes) if manifest.looks_for else None
    notes += _verdict(triage, len(before))
    if triage and (triage.judgement.is_better or bundle is base):
        if manifest.format > 1:
            after = list(map(_with_classes, triage.after, after, strict=True))
        else:
            after = triage.after
    if triage and triage.judgement.is_better:
        bundle = triage.bundle
    elif aims.offsets and manifest.looks_for and (faults := _judge(before, after, base, aims).faults):
        notes.append(f"The offsets would make triage worse: {'; '.join(faults)}.")
        bundle = base
    return Outcome(before, after, None if bundle is base else bundle, triage, notes)


def _best_classes(base: Bundle, films: list[ScoredFilm], aims: Aims) -> Attempt | None:
    """Try these films' own mix of classes and then, as that neglects a rare disease, an even mix."""
    manifest = base.manifest
    free = classes.free_classes(films, manifest)
    if not free:
        return None

    def fit(some: Sequence[ScoredFilm], *, equal_labels: bool) -> Bundle:
        return _calibrated(
            base, classes.fit_calibration(some, manifest, free=free, equal_labels=equal_labels)
        )

    attempts = []
    for equal_labels in (False, True):
        fits = _fits_without(films, partial(fit, equal_labels=equal_labels))
        after = [film.under(bundle) for film, bundle in zip(films, fits, strict=True)]
        judgement = judge_classes(films, after, manifest, sensitivity=aims.sensitivity)
        attempts.append(
            Attempt("the class probabilities", fit(films, equal_labels=equal_labels), after, judgement)
        )
    return min(attempts, key=_rank)


def _best_triage(start: Bundle, before: list[ScoredFilm], aims: Aims, notes: list[str]) -> Attempt | None:
    """Try new thresholds alone, and with refitted heads. What there are too few films for goes in `notes`."""
    manifest = start.manifest
    # What to tune is settled once on all the films, so that each fold fits as the final bundle does.
    lacking = tuning.films_lacking(before, manifest, aims.sensitivity)
    if wanted := [f"{count} with {name}" for name, count in lacking.items() if count]:
        notes.append(
            f"A finding with too few films keeps its threshold. More films needed: {', '.join(wanted)}."
        )
    names = [name for name, count in lacking.items() if not count]
    clear = sum(tuning.is_clear(film.record, manifest) for film in before)
    if clear < tuning.FEWEST_CLEAR:
        notes.append(f"No threshold can be tuned without {tuning.FEWEST_CLEAR - clear} more normal films.")
    if not names or clear < tuning.FEWEST_CLEAR:
        return None
    attempts = [_try_triage(start, before, names, aims, f"the threshold of {', '.join(names)}", refit=False)]
    if heads := [s.name for s in manifest.findings if s.name in names and tuning.can_refit(s, manifest)]:
        changes = f"{attempts[0].changes}, and the head of {', '.join(heads)}"
        attempts.append(_try_triage(start, before, names, aims, changes, refit=True))
    return min(
        attempts, key=lambda each: (*_rank(each)[:2], sum(flagged(before, each.after, manifest).after))
    )


def _try_triage(
    start: Bundle, before: list[ScoredFilm], names: list[str], aims: Aims, changes: str, *, refit: bool
) -> Attempt:
    films = [film.under(start) for film in before] if aims.offsets else before
    fit = partial(tuning.tune, start, names=names, refit=refit)
    fits = _fits_without(films, fit)

    def at_sensitivity(sensitivity: float) -> list[ScoredFilm]:
        bundles = {tuned: tuned(sensitivity) for tuned in set(fits)}
        return [film.under(bundles[tuned]) for film, tuned in zip(films, fits, strict=True)]

    after = at_sensitivity(aims.sensitivity)
    judgement = _judge(before, after, start, aims)
    bundle = fit(films)(aims.sensitivity)
    # One odd film can set a threshold that no fold without it would, so the last fit must pass too.
    faults = _judge(before, [film.under(bundle) for film in films], start, aims).faults
    if faults and not judgement.faults:
        judgement = Judgement([f"when fitted to all the films, {fault}" for fault in faults])
    return Attempt(changes, bundle, after, judgement, at_sensitivity)


def _fits_without[Fit](films: Sequence[ScoredFilm], fit: Callable[[Sequence[ScoredFilm]], Fit]) -> list[Fit]:
    """Return, for each film, a fit to the folds that it is not in."""
    fits = {}
    for held_out in tuning.folds_of(films):
        fitted = fit(list(compress(films, ~held_out)))
        fits.update(dict.fromkeys(np.flatnonzero(held_out).tolist(), fitted))
    return [fits[index] for index in range(len(films))]


def _judge(before: list[ScoredFilm], after: list[ScoredFilm], bundle: Bundle, aims: Aims) -> Judgement:
    return judge_triage(
        before, after, bundle.manifest, sensitivity=aims.sensitivity, max_flagged=aims.max_flagged
    )


def _rank(attempt: Attempt) -> tuple[bool, int, float]:
    judgement = attempt.judgement
    return not judgement.is_better, len(judgement.faults), judgement.growth_to_settle


def _verdict(attempt: Attempt | None, films: int) -> list[str]:
    if attempt is None:
        return []
    judgement = attempt.judgement
    if judgement.is_better:
        return [f"Fitted {attempt.changes}."]
    kept = f"Kept {attempt.changes}"
    if judgement.faults:
        return [f"{kept}, since a new fit is worse: {'; '.join(judgement.faults)}."]
    if math.isinf(judgement.growth_to_settle):
        return [f"{kept}, since a new fit gains nothing on these films."]
    more = max(math.ceil(films * (judgement.growth_to_settle - 1) / 10), 1) * 10
    return [
        f"{kept}, since a new fit's gain may be chance. About {more} more films like these would settle it."
    ]


def _with_classes(triaged: ScoredFilm, classified: ScoredFilm) -> ScoredFilm:
    """Join the two cross-validations. The class fit that the triage fit started from saw every film."""
    return replace(triaged, classes=classified.classes)


def _with_offsets(bundle: Bundle, added: Mapping[str, float]) -> Bundle:
    present = bundle.manifest.calibration
    offsets = present.offsets | {name: round(present.offsets.get(name, 0) + added[name], 4) for name in added}
    return _calibrated(bundle, Calibration(temperature=present.temperature, offsets=offsets))


def _calibrated(bundle: Bundle, calibration: Calibration) -> Bundle:
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"calibration": calibration}))
