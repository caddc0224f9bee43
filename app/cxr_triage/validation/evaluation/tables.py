"""An evaluation laid out once, for the terminal, the report and the model card."""

from collections.abc import Mapping

from cxr_triage.validation.catalog.labels import right_answers
from cxr_triage.validation.evaluation.metrics import Metrics
from cxr_triage.validation.evaluation.summary import Comparison, Summary
from cxr_triage.validation.reporting.tables import Cell, Table

METHOD = (
    "Measured through the serving pipeline, with 95% intervals and numbers of films. "
    "A refused film is a miss wherever an answer should be right."
)

_TRIAGE = {
    "left_routine": "Films left routine, {}",
    "diseased_routine": "Films with a named disease left routine",
    "other_abnormal_routine": "other_abnormal films left routine",
    "normal_not_routine": "Normal films flagged",
    "normal_not_routine_mean": "Normal films flagged, mean of the sites",
    "normal_not_routine_worst": "Normal films flagged, worst site",
    "normal_stat": "Normal films that are stat",
    "extensive_stat": "Extensive {} films that are stat",
    "finding_stat": "Films that are stat, {}",
    "urgency_auc": "AUC of urgency, diseased against normal",
}
_FINDINGS = {
    "finding_auc": "AUC of the finding, {}",
    "site_auc": "Mean of each site's AUC, {}",
    "finding_sensitivity": "Sensitivity of the finding, {}",
    "finding_specificity": "Specificity of the finding, {}",
}
_CLASSES = {
    "accuracy": "Accuracy",
    "paper_accuracy": "Accuracy at the paper's class counts",
    "calibration_error": "Expected calibration error",
    "sensitivity": "Sensitivity (recall), {}",
    "specificity": "Specificity, {}",
    "miscalled": "Other films called {}",
    "normal_called": "Normal films called {}",
    "auc": "AUC, {}",
    "harmonic_mean": "Harmonic mean, {}",
    "f1": "F1, {}",
    "mcc": "MCC, {}",
}
_HEATMAPS = {
    "peak": "Heatmap's peak in the lesion, {}",
    "film_chance": "… by chance in the film, {}",
    "lung_chance": "… by chance in the lungs, {}",
}
_COPIES = {
    "stable": "Same priority, and urgency within 0.1",
    "routine": "Left routine",
    "warned": "Said to be incomplete",
    "unwarned": "Answered with no warning",
    "original_warned": "The original got the warning",
    "refused": "Refused",
    "same_answer": "Same label and priority",
    "refused_for_it": "Refused, naming the cause",
    "refused_otherwise": "Refused for another cause",
    "other_answer": "Another label or priority",
}
_TITLES = _TRIAGE | _FINDINGS | _CLASSES | _HEATMAPS | _COPIES
"""The title of each kind of metric, in the order in which they are shown."""
_PLACES = {kind: place for place, kind in enumerate(_TITLES)}


def tables_of(summary: Summary) -> list[Table]:
    """Lay out everything in a summary, with what matters most to triage first."""
    if summary.comparison:
        tables = [_comparison_table(summary, summary.comparison)]
    else:
        tables = [metrics_table("All films", {"Value": summary.figures})]
    if summary.queue:
        tables.append(_queue_table(summary))
    tables.append(_confusion_table(summary))
    return tables + [metrics_table(f"By {name}", columns) for name, columns in summary.by.items()]


def provenance(summary: Summary) -> str:
    """Say whether the figures come from films that are new to the model."""
    subject = "one of the models" if summary.comparison else "the model"
    sentences = []
    if summary.left_out:
        sentences.append(f"{summary.left_out} more were left out, because {subject} was fitted on them.")
    if summary.seen:
        sentences.append(
            f"WARNING: {subject} was fitted on {summary.seen} of them, so the figures flatter it."
        )
    elif summary.seen is None:
        sentences.append(
            f"It is not known whether {subject} has seen them, as it does not remember its films."
        )
    return " ".join([f"{summary.films} films of {summary.data}.", *sentences])


def metrics_table(title: str, columns: Mapping[str, Metrics], *, note: str = "") -> Table:
    """Give each metric a row, or each of the `columns` one if they share a single metric."""
    keys = sorted({key for metrics in columns.values() for key in metrics}, key=_place)
    if len(keys) == 1:
        only: list[list[Cell]] = [[name, metrics.get(keys[0], "")] for name, metrics in columns.items()]
        return Table(title, ["Kind", title_of(keys[0])], only, note)
    rows: list[list[Cell]] = [
        [title_of(key), *(each.get(key, "") for each in columns.values())] for key in keys
    ]
    return Table(title, ["Figure", *columns], rows, note)


def title_of(key: str) -> str:
    """Return the words for a metric's key."""
    kind, _, name = key.partition("/")
    return _TITLES.get(kind, kind).format(name)


def _place(key: str) -> tuple[int, str, int]:
    """Sort by kind and then by name, but keep each label's chances under its heatmap's peak."""
    kind, _, name = key.partition("/")
    place = _PLACES.get(kind, len(_PLACES))
    return _PLACES["peak"] if kind in _HEATMAPS else place, name, place


def _comparison_table(summary: Summary, other: Comparison) -> Table:
    columns = {
        f"A: {summary.model} {summary.version}": summary.figures,
        f"B: {other.model} {other.version}": other.figures,
        "A − B": other.differences,
    }
    note = "Differences are paired, film by film. The films do not settle one whose interval includes 0."
    return metrics_table("Both models on the same films", columns, note=note)


def _queue_table(summary: Summary) -> Table:
    header = ["Films with", "Films", "Mean, first come", "Mean, triaged", "Times sooner"]
    header += ["Longest, first come", "Longest, triaged"]
    rows = [
        [
            name,
            str(waits.films),
            f"{waits.first_come_mean:.1f}",
            f"{waits.mean:.1f}",
            f"{waits.first_come_mean / waits.mean:.2f}" if waits.mean else "",
            f"{waits.first_come_longest:.0f}",
            f"{waits.longest:.0f}",
        ]
        for name, waits in summary.queue.items()
    ]
    return Table("Wait in a simulated reading queue", header, rows, summary.queue_assumptions)


def _confusion_table(summary: Summary) -> Table:
    rows = []
    classes = tuple(next(iter(summary.confusion.values())))
    for label, answers in summary.confusion.items():
        codes = summary.refusals.get(label, {})
        refused = ", ".join(f"{count} {code}" for code, count in codes.items()) or "0"
        name = label if right_answers(label, classes) else f"{label} (not scored)"
        rows.append([name, *map(str, answers.values()), refused])
    return Table("Labels (rows) against answers", ["Label", *classes, "refused"], rows)
