"""Decides what a set of films is enough to fit, fits it, and shows how that does on films it has not seen."""

from collections.abc import Callable, Mapping, Sequence

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import NORMAL, Calibration, Manifest, Thresholds
from cxr_triage.validation.calibration import aims as thresholds
from cxr_triage.validation.calibration.probabilities import fit_calibration
from cxr_triage.validation.catalog.labels import OTHER_ABNORMAL, is_disease, right_answers
from cxr_triage.validation.catalog.selection import deal
from cxr_triage.validation.evaluation.readings import Reading, assessed, of_class

FOLDS = 5
_FEWEST_FILMS, _FEWEST_OF_CLASS = 30, 10
_EXTENSIVE = "extensive (over half the lungs outlined)"
_KINDS: dict[str, tuple[Callable[[Reading], bool], int]] = {
    "diseased": (lambda r: is_disease(r.record.label), 20),
    "normal": (lambda r: r.record.label == NORMAL, 20),
    OTHER_ABNORMAL: (lambda r: r.record.label == OTHER_ABNORMAL, 10),
    _EXTENSIVE: (lambda r: r.extensive, 10),
}
"""The kinds of film that the thresholds' aims speak of, and the fewest from which to judge each."""
_NEEDS = {"routine_below": ("diseased", "normal"), "stat_from": (_EXTENSIVE, "normal")}


class Fitter:
    """`offsets` are added to the fitted ones, and the thresholds are then fitted to the sum."""

    def __init__(
        self, manifest: Manifest, readings: Sequence[Reading], *, offsets: Mapping[str, float] | None = None
    ) -> None:
        self._manifest, self._readings, self._offsets = manifest, readings, offsets or {}
        labels, usable = manifest.labels, self._scorable(readings)
        if len(usable) < _FEWEST_FILMS:
            cause = f"needs {_FEWEST_FILMS} films that the model assesses and their labels can score"
            raise SetupError("too_few_films", f"Calibration {cause}. There are {len(usable)}.")
        # Settled once on all films, so that each fold goes through the procedure that makes the bundle.
        self._free = {name for name in labels if len(of_class(usable, labels, name)) >= _FEWEST_OF_CLASS}
        of_rest = sum(not right_answers(r.record.label, labels) & self._free for r in usable)
        self._balanced = of_rest < _FEWEST_OF_CLASS
        if self._balanced and len(self._free) < 2:
            cause = f"needs films of two classes, {_FEWEST_OF_CLASS} or more of each"
            raise SetupError("too_few_films", f"Calibration {cause}.")
        self._enough = {
            kind for kind, (is_one, fewest) in _KINDS.items() if sum(map(is_one, usable)) >= fewest
        }

    def fit(self) -> Manifest:
        return self._fit(self._readings)

    def cross_validate(self) -> list[Reading]:
        """Each reading under a fit that saw neither its film nor its group."""
        dealt = list(zip(self._readings, deal([r.record for r in self._readings], [1] * FOLDS), strict=True))
        fits = [self._fit([r for r, part in dealt if part != fold]) for fold in range(FOLDS)]
        return [reading.under(fits[part]) for reading, part in dealt]

    def notes(self, fitted: Manifest) -> list[str]:
        """What was kept for want of films, and which aims `fitted` misses even on these."""
        notes = []
        if kept := [label for label in fitted.labels if label not in self._free]:
            notes.append(f"Offsets not fitted, with under {_FEWEST_OF_CLASS} films each: {', '.join(kept)}.")
        if fitted.thresholds is None:
            return notes
        for name, kinds in _NEEDS.items():
            if lacking := [kind for kind in kinds if kind not in self._enough]:
                needs = " and ".join(f"{_KINDS[kind][1]} {kind} films" for kind in lacking)
                notes.append(f"{name} is kept as it was: to fit it takes {needs}.")
        return notes + _missed_aims(assessed(r.under(fitted) for r in self._readings))

    def _scorable(self, readings: Sequence[Reading]) -> list[Reading]:
        return [r for r in assessed(readings) if right_answers(r.record.label, self._manifest.labels)]

    def _fit(self, readings: Sequence[Reading]) -> Manifest:
        usable, present = self._scorable(readings), self._manifest
        fitted = fit_calibration(usable, present, free=self._free, balanced=self._balanced)
        offsets = {
            label: round(value + self._offsets.get(label, 0), 4) for label, value in fitted.offsets.items()
        }
        calibration = Calibration(temperature=fitted.temperature, offsets=offsets)
        manifest = present.model_copy(update={"calibration": calibration})
        if present.thresholds is None:
            return manifest
        limits = self._thresholds([r.under(manifest) for r in usable], present.thresholds)
        return manifest.model_copy(update={"thresholds": limits})

    def _thresholds(self, readings: Sequence[Reading], present: Thresholds) -> Thresholds:
        diseased, normal, abnormal, extensive = (
            list(filter(is_one, readings)) if kind in self._enough else []
            for kind, (is_one, _) in _KINDS.items()
        )
        changes = {}
        if diseased and normal:
            changes["routine_below"] = thresholds.routine_below(
                diseased=diseased, abnormal=abnormal, normal=normal
            )
        if normal and (stat_from := thresholds.stat_from(extensive=extensive, normal=normal)) is not None:
            changes["stat_from"] = stat_from
        return present.model_copy(update=changes)


def _missed_aims(readings: Sequence[Reading]) -> list[str]:
    """Those that give way to others, or that no threshold can meet."""
    normal = [r.priority for r in readings if r.record.label == NORMAL]
    extensive = [r.priority for r in readings if r.extensive]
    misses = (
        ("normal films are not routine", [p != "routine" for p in normal], thresholds.NORMAL_NOT_ROUTINE),
        ("normal films are stat", [p == "stat" for p in normal], thresholds.NORMAL_STAT),
        ("extensive films are not stat", [p != "stat" for p in extensive], 1 - thresholds.EXTENSIVE_STAT),
    )
    return [
        f"{sum(flags)} of {len(flags)} {words}, against an aim of at most {aim:.0%}."
        for words, flags, aim in misses
        if sum(flags) > round(aim * len(flags), 6)
    ]
