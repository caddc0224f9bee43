"""A calibration laid out for the terminal, with what matters to patients first."""

from collections.abc import Callable, Iterator, Sequence

from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import NORMAL, Manifest
from cxr_triage.triage.priority import Priority
from cxr_triage.validation.calibration.judgement import SICK, Change, flagged, missed, stat_lost
from cxr_triage.validation.calibration.search import Outcome
from cxr_triage.validation.calibration.tuning import is_clear, is_sick
from cxr_triage.validation.catalog.labels import ABNORMAL, is_disease
from cxr_triage.validation.evaluation.metrics import metrics_of
from cxr_triage.validation.evaluation.tables import metrics_table
from cxr_triage.validation.reporting.tables import Cell, Table
from cxr_triage.validation.scoring import ScoredFilm
from cxr_triage.validation.statistics import proportion

AFTER = "After, cross-validated"

_SENSITIVITIES = (0.8, 0.9, 0.95, 0.99)
_CLASS_METRICS = ("accuracy", "calibration_error", "sensitivity", "specificity", "normal_called")


def tables_of(outcome: Outcome, base: Bundle, *, sensitivity: float, classes: bool) -> Iterator[Table]:
    """Yield the tables of a calibration. `classes` says whether the films have class labels and logits."""
    manifest = base.manifest
    after = AFTER if outcome.bundle else f"{AFTER} (not written)"
    if manifest.looks_for:
        changes = _triage_changes(outcome.before, outcome.after, manifest, classes=classes)
        rows = [[title, _count(c.before), _count(c.after)] for title, c in changes.items() if c.films]
        note = "Each share has its 95% interval. A film is missed if it is left routine."
        yield Table("Triage", ["Films", "Before", after], rows, note)
    if outcome.triage and outcome.triage.at_sensitivity:
        yield _operating_points(outcome.before, outcome.triage.at_sensitivity, manifest, sensitivity)
    if classes:
        columns = {"Before": metrics_of(outcome.before, manifest), after: metrics_of(outcome.after, manifest)}
        for name, metrics in columns.items():
            columns[name] = {key: metrics[key] for key in metrics if key.partition("/")[0] in _CLASS_METRICS}
        if columns["Before"]:
            yield metrics_table("Classes", columns)
    if outcome.bundle:
        yield _settings(base, outcome.bundle)


def _triage_changes(
    before: Sequence[ScoredFilm], after: Sequence[ScoredFilm], manifest: Manifest, *, classes: bool
) -> dict[str, Change]:
    def compare(among: Callable[[ScoredFilm], object], is_bad: Callable[[ScoredFilm], bool]) -> Change:
        return Change.of(before, after, among, is_bad)

    misses = missed(before, after, manifest)
    changes = {
        "Sick films missed": misses.pop(SICK, Change([], [])),
        "Stat films lost": stat_lost(before, after, manifest),
        "Normal films flagged": flagged(before, after, manifest),
        **{f"Films missed, {name}": change for name, change in misses.items()},
    }
    if manifest.thresholds is None:
        return changes
    changes["Other abnormal films left routine"] = compare(
        lambda film: film.record.shows(ABNORMAL) and not is_sick(film.record, manifest),
        lambda film: film.priority is Priority.ROUTINE,
    )
    changes["Normal films that are stat"] = compare(
        lambda film: is_clear(film.record, manifest), lambda film: film.priority is Priority.STAT
    )
    changes["Films of a disease given the class normal"] = compare(
        lambda film: classes and is_disease(film.record.label), lambda film: film.answer == NORMAL
    )
    return changes


def _operating_points(
    before: Sequence[ScoredFilm],
    at_sensitivity: Callable[[float], list[ScoredFilm]],
    manifest: Manifest,
    chosen: float,
) -> Table:
    points = {"as it is": before}
    for sensitivity in sorted({*_SENSITIVITIES, chosen}):
        points[f"{sensitivity:g}" + (" (chosen)" if sensitivity == chosen else "")] = at_sensitivity(
            sensitivity
        )
    rows: list[list[Cell]] = []
    for name, films in points.items():
        sick = [f.priority is not Priority.ROUTINE for f in films if is_sick(f.record, manifest)]
        clear = [f.priority is not Priority.ROUTINE for f in films if is_clear(f.record, manifest)]
        flagged_are_sick = [True] * sum(sick) + [False] * sum(clear)
        routine_are_clear = [True] * clear.count(False) + [False] * sick.count(False)
        shares = ([not caught for caught in sick], clear, flagged_are_sick, routine_are_clear)
        rows.append([name, *map(_share, shares)])
    header = ["--sensitivity", "Sick films missed", "Normal films flagged", "PPV", "NPV"]
    note = (
        "PPV is the share of flagged films that are sick, and NPV that of routine films that are normal. "
        f"Both hold only for this mix of {len(sick)} sick and {len(clear)} normal films."
    )
    return Table("Operating points, cross-validated", header, rows, note)


def _settings(old: Bundle, new: Bundle) -> Table:
    def values(manifest: Manifest) -> dict[str, float | None]:
        calibration = manifest.calibration
        return {
            **{f"threshold, {spec.name}": spec.threshold for spec in manifest.findings},
            **dict(manifest.thresholds or ()),
            "temperature": calibration.temperature,
            **{f"offset, {label}": calibration.offsets.get(label, 0) for label in manifest.labels},
        }

    now = values(new.manifest)
    rows = [
        [name, f"{was:.4g}", f"{now[name]:.4g}"]
        for name, was in values(old.manifest).items()
        if was != now[name]
    ]
    return Table("What changed", ["Value", "Before", "After"], rows)


def _count(outcomes: Sequence[bool]) -> str:
    return f"{sum(outcomes)} of {len(outcomes)}  {_share(outcomes)}"


def _share(outcomes: Sequence[bool]) -> str:
    if not outcomes:
        return ""
    share = proportion(outcomes)
    return f"{share.value:.1%} ({share.low:.0%}–{share.high:.0%})"
