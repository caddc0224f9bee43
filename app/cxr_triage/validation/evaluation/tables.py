"""Figures laid out once, for the terminal, the report and the model card."""

from collections.abc import Mapping
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable

from cxr_triage.inference.manifest import Manifest
from cxr_triage.validation.catalog.labels import right_answers
from cxr_triage.validation.evaluation.figures import Figures
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.statistics import Estimate

METHOD = (
    "Measured through the serving pipeline, with 95% intervals and numbers of films. "
    "A refused film is a miss wherever an answer should be right."
)

_TITLES = {
    "accuracy": "Accuracy",
    "paper_accuracy": "Accuracy at the paper's class counts",
    "calibration_error": "Expected calibration error",
    "sensitivity": "Sensitivity (recall), {}",
    "specificity": "Specificity, {}",
    "miscalled": "Other films called {}",
    "auc": "AUC, {}",
    "harmonic_mean": "Harmonic mean, {}",
    "f1": "F1, {}",
    "mcc": "MCC, {}",
    "diseased_routine": "Diseased films left routine",
    "other_abnormal_routine": "other_abnormal films left routine",
    "normal_not_routine": "Normal films not routine",
    "normal_stat": "Normal films that are stat",
    "extensive_stat": "Extensive {} films that are stat",
    "urgency_auc": "AUC of urgency, diseased against normal",
    "peak": "Heatmap's peak in the lesion, {}",
    "film_chance": "… by chance in the film, {}",
    "lung_chance": "… by chance in the lungs, {}",
    "refused": "Refused",
    "same_answer": "Same label and priority",
    "refused_for_it": "Refused, naming the cause",
    "refused_otherwise": "Refused for another cause",
    "other_answer": "Another label or priority",
}

Cell = str | Estimate


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[Cell]]


def tables_of(summary: Summary) -> list[Table]:
    breakdowns = [figure_table(f"By {name}", columns) for name, columns in summary.by.items()]
    return [figure_table("All films", {"Value": summary.figures}), confusion_table(summary), *breakdowns]


def figure_table(title: str, columns: Mapping[str, Figures]) -> Table:
    """A row for each figure, or for each of the `columns` if they share a single figure."""
    order = {kind: place for place, kind in enumerate(_TITLES) if kind not in ("film_chance", "lung_chance")}
    keys = list(dict.fromkeys(key for figures in columns.values() for key in figures))
    keys.sort(key=lambda key: (order.get(key.partition("/")[0], order["peak"]), key.partition("/")[2]))
    if len(keys) == 1:
        return Table(
            title, ["", _title(keys[0])], [[name, figures[keys[0]]] for name, figures in columns.items()]
        )
    rows: list[list[Cell]] = [
        [_title(key), *(figures.get(key, "") for figures in columns.values())] for key in keys
    ]
    return Table(title, ["Figure", *columns], rows)


def confusion_table(summary: Summary) -> Table:
    rows: list[list[Cell]] = []
    classes = tuple(next(iter(summary.confusion.values())))
    for label, answers in summary.confusion.items():
        codes = summary.refusals.get(label, {})
        refused = ", ".join(f"{count} {code}" for code, count in codes.items()) or "0"
        name = label if right_answers(label, classes) else f"{label} (not scored)"
        rows.append([name, *map(str, answers.values()), refused])
    return Table("Labels (rows) against answers", ["", *classes, "refused"], rows)


def change_table(old: Manifest, new: Manifest) -> Table:
    def values(manifest: Manifest) -> dict[str, float]:
        offsets = {f"offset, {name}": manifest.calibration.offsets.get(name, 0) for name in manifest.labels}
        return {"temperature": manifest.calibration.temperature, **offsets, **dict(manifest.thresholds or ())}

    rows: list[list[Cell]] = [
        [name, f"{was:g}", f"{values(new)[name]:g}"] for name, was in values(old).items()
    ]
    return Table("Calibration and thresholds", ["", "Before", "After"], rows)


def parts_of(cell: Cell) -> list[str]:
    """The text itself, or a figure's value, interval and films."""
    if isinstance(cell, str):
        return [cell]
    return [f"{cell.value:.3f}", f"{cell.low:.3f}–{cell.high:.3f}", f"n={cell.films}"]


def print_table(table: Table) -> None:
    """With many columns there is room for values only."""
    parts = None if len(table.header) < 4 else 1
    shown = RichTable(
        *map(Column, table.header), title=table.title, title_justify="left", box=box.SIMPLE_HEAD
    )
    for row in table.rows:
        shown.add_row(*("  ".join(parts_of(cell)[:parts]) for cell in row))
    Console(width=1000, markup=False, emoji=False, highlight=False).print(shown)


def _title(key: str) -> str:
    kind, _, label = key.partition("/")
    return _TITLES.get(kind, kind).format(label)
