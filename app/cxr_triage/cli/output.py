"""Rows as a table for people, or as JSON or CSV for programs."""

import csv
import io
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Literal

from cxr_triage.cli.batch import Batch, Row
from cxr_triage.errors import FilmError
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_percent, in_words

NOT_ASSESSED = "not assessed"

_ORDER = (Priority.STAT, Priority.URGENT, NOT_ASSESSED, Priority.ROUTINE)


def print_rows(batch: Batch, *, form: Literal["table", "json", "csv"]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Redirected on Windows, it could not spell every name.
    if form == "table":
        _print_table(batch)
    elif form == "json":
        _print_json(batch)
    else:
        _print_csv(batch, batch.labels)


def _print_table(batch: Batch) -> None:
    """In reading order: the most urgent first, and what was not assessed before what is routine."""
    lines = [
        ("PRIORITY", "URGENCY", "FINDING", "LUNG INVOLVED", "FILE"),
        *map(_cells, sorted(batch, key=_rank)),
    ]
    widths = [max(len(line[column]) for line in lines) for column in range(4)]
    for *cells, last in lines:
        print(*map(str.ljust, cells, widths), last, sep="  ")
    print(f"\n{batch.limits.capitalize()}.")
    if batch.model != batch.default_model:
        print(
            f"Only the finding is from {batch.model}. Priority, urgency and lung involved are from "
            f"the default model, {batch.default_model}, which may disagree with it."
        )


def _rank(row: Row) -> tuple[int, float]:
    if isinstance(row.outcome, FilmError):
        return _ORDER.index(NOT_ASSESSED), 0
    return _ORDER.index(row.outcome.priority), -row.outcome.urgency


def _cells(row: Row) -> tuple[str, str, str, str, str]:
    # A control character in a name could rewrite the lines above it.
    file, outcome = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in row.file), row.outcome
    if isinstance(outcome, FilmError):
        return NOT_ASSESSED, "-", "-", "-", f"{file}: {outcome.message}"
    finding = f"{in_words(outcome.label)} ({in_percent(outcome.probabilities[outcome.label])})"
    return outcome.priority, f"{outcome.urgency:.2f}", finding, f"{outcome.involvement.total:.0%}", file


def _print_json(rows: Iterable[Row]) -> None:
    """An array with one line a film, written as the films finish."""
    for number, row in enumerate(rows):
        if isinstance(row.outcome, FilmError):
            fields: dict[str, object] = {"error": {"code": row.outcome.code, "detail": row.outcome.message}}
        else:
            fields = row.outcome.model_dump() | ({"overlay_file": row.overlay} if row.overlay else {})
        print(",\n" if number else "[\n", json.dumps({"file": row.file, **fields}), sep="", end="")
    print("\n]")


def _print_csv(rows: Iterable[Row], labels: Sequence[str]) -> None:
    columns = ["file", "priority", "urgency", "label", *(f"p_{label}" for label in labels)]
    columns += ["involved", "involved_left", "involved_right", "sides", "inverted", "model", "version"]
    columns += ["reason", "error", "overlay_file"]
    # Text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a name.
    writer = csv.DictWriter(sys.stdout, columns, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _inert(value) for name, value in _columns_of(row).items()})


def _columns_of(row: Row) -> dict[str, str | float]:
    outcome = row.outcome
    if isinstance(outcome, FilmError):
        return {"file": row.file, "priority": NOT_ASSESSED, "reason": outcome.message, "error": outcome.code}
    return {
        "file": row.file,
        "priority": outcome.priority,
        "urgency": outcome.urgency,
        "label": outcome.label,
        **{f"p_{label}": probability for label, probability in outcome.probabilities.items()},
        "involved": outcome.involvement.total,
        "involved_left": outcome.involvement.left,
        "involved_right": outcome.involvement.right,
        "sides": outcome.involvement.sides,
        "inverted": str(outcome.inverted).lower(),
        "model": outcome.model.name,
        "version": outcome.model.version,
        "reason": outcome.reason,
        "overlay_file": row.overlay or "",
    }


def _inert(value: str | float) -> str | float:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, str):
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return round(value, 4)
