"""The sections of the results page share these headings, number formats and plots."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cxr_triage.validation.reporting.tables import markdown_table

HEADINGS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "harmonic_mean": "Harmonic mean",
    "f1": "F1",
    "accuracy": "Accuracy",
    "reweighted_accuracy": "Accuracy, reweighted",
    "mcc": "MCC",
    "auc": "AUC",
    "auc_among_abnormal": "AUC against abnormal films",
    "foreign_called_covid": "Foreign",
}

type Claim = tuple[str, bool | None, str]
"""This is what a paper claims, whether that holds here, and the evidence. None is too close to tell."""

_VERDICTS = {True: "Holds", False: "**Does not hold**", None: "Too close to tell"}


class Section(NamedTuple):
    """One experiment's part of the page has a title, and functions that make its text and plots."""

    title: str
    text: Callable[[Mapping[str, Any]], str]
    plots: Callable[[Mapping[str, Any]], dict[str, Figure]] = lambda results: {}


def verdicts(claims: Iterable[Claim]) -> str:
    """Tabulate a paper's claims."""
    rows = ((claim, _VERDICTS[holds], evidence) for claim, holds, evidence in claims)
    return markdown_table(("The paper's claim", "Here", "Evidence"), rows)


def exceeds(ours: Sequence[float], theirs: Sequence[float]) -> bool | None:
    """Compare two figures, each with the ends of its interval. Return None if the intervals overlap."""
    (own, low, high) = ours
    (other, their_low, their_high) = theirs
    return None if low <= their_high and their_low <= high else own > other


def with_interval(figure: Sequence[float]) -> str:
    """Format a figure and the two ends of its interval."""
    return "{:.3f} ({:.2f}–{:.2f})".format(*figure)


def spread(values: Sequence[float]) -> str:
    """Format the mean and the standard deviation of some draws."""
    return f"{np.mean(values):.3f} ± {np.std(values, ddof=len(values) > 1):.3f}"


def counted(data: Mapping[str, Any]) -> str:
    """Format a count of films, in all and by label."""
    return f"{data['films']:,} ({', '.join(f'{count:,} {label}' for label, count in data['labels'].items())})"


def foreign(data: Mapping[str, Any]) -> str:
    """Format a count of foreign films, with their collections."""
    return f"{data['films']:,}" + "".join(f", `{name}`" for name in data["collections"])


def plot_draws(axes: Axes, title: str, series: Mapping[str, Sequence[float]]) -> None:
    """Plot a dot for each draw, over a box for their quartiles."""
    axes.boxplot(list(series.values()), tick_labels=list(series), showfliers=False, widths=0.5)
    for position, values in enumerate(series.values(), 1):
        axes.plot(position + np.linspace(-0.15, 0.15, len(values)), values, ".")
    axes.set(title=title, ylim=(0, 1.02))
    axes.tick_params("x", labelrotation=30)
