"""The rows of `cxr-triage predict` as a table for people, or as JSON or CSV for programs."""

import io
import json
import sys
from collections.abc import Iterable, Iterator
from typing import Literal

from cxr_triage.cli.predict import PredictRun, Row
from cxr_triage.errors import FilmError
from cxr_triage.triage.prediction import Prediction
from cxr_triage.triage.priority import Priority
from cxr_triage.triage.wording import in_percent, in_words

_NOT_ASSESSED = in_words(Priority.NOT_ASSESSED)
_HEADINGS = ("PRIORITY", "URGENCY", "FINDINGS", "CLASS", "LUNG INVOLVED", "WARNINGS", "FILE")


def print_rows(run: PredictRun, *, form: Literal["table", "json", "csv"]) -> None:
    """Assess the run's files, and print the results in the given form."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Redirected on Windows, it could not spell every name.
    rows = _reporting_overlay_errors(run)
    if form == "table":
        _print_table(rows, run)
    elif form == "json":
        _print_json(rows)
    else:
        _print_csv(rows, run)


def _reporting_overlay_errors(rows: Iterable[Row]) -> Iterator[Row]:
    for row in rows:
        if row.overlay_error:
            print(f"cxr-triage: {_plain(row.overlay_error)}", file=sys.stderr)
        yield row


def _print_table(rows: Iterable[Row], run: PredictRun) -> None:
    """Print in reading order: the most urgent first, and what was not assessed before what is routine."""
    ranked = []
    warnings: dict[str, str] = {}
    for row in rows:  # Only the cells are kept, since the maps of many films would fill the memory.
        ranked.append((_reading_order(row), _table_cells(row)))
        if isinstance(row.outcome, Prediction):
            warnings |= {warning.code: warning.message for warning in row.outcome.warnings}
    ranked.sort(key=lambda entry: entry[0])
    hidden = {"CLASS": not run.shows_class, "WARNINGS": not warnings}
    headings = [heading for heading in _HEADINGS if not hidden.get(heading)]
    lines = [headings, *([_plain(cells.get(heading) or "-") for heading in headings] for _, cells in ranked)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for *padded, last in lines:
        print(*map(str.ljust, padded, widths[:-1], strict=True), last, sep="  ")

    print()
    for code, message in warnings.items():
        print(f"{code}: {message}")
    limits = run.pipeline.limits
    print(f"{limits[0].upper()}{limits[1:]}.")
    default = run.pipeline.default.manifest.name
    if run.model != default:
        rest = f"The rest is from the default model, {default}, which may disagree with it."
        print(f"Only the class is from {run.model}. {rest}")


def _reading_order(row: Row) -> tuple[int, float]:
    if isinstance(row.outcome, FilmError):
        return Priority.NOT_ASSESSED.rank, 0
    return row.outcome.priority.rank, -row.outcome.urgency


def _table_cells(row: Row) -> dict[str, str]:
    outcome = row.outcome
    if isinstance(outcome, FilmError):
        return {"PRIORITY": _NOT_ASSESSED, "FILE": f"{row.file}: {outcome.message}"}
    present = [finding for finding in outcome.findings if finding.present]
    present.sort(key=lambda finding: (finding.priority.rank, -finding.probability))
    findings = ", ".join(f"{finding.words} ({in_percent(finding.probability)})" for finding in present)
    return {
        "PRIORITY": outcome.priority,
        "URGENCY": f"{outcome.urgency:.2f}",
        "FINDINGS": findings or "none detected",
        "CLASS": f"{in_words(outcome.label)} ({in_percent(outcome.probabilities[outcome.label])})",
        "LUNG INVOLVED": f"{outcome.involvement.total:.0%}",
        "WARNINGS": ", ".join(warning.code for warning in outcome.warnings),
        "FILE": row.file,
    }


def _plain(text: str) -> str:
    """Spell out control characters, with which a file's name could rewrite the lines above it."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def _print_json(rows: Iterable[Row]) -> None:
    """Print an array with one line a film, as the films finish."""
    for number, row in enumerate(rows):
        fields: dict[str, object] = {"file": row.file}
        if isinstance(row.outcome, FilmError):
            fields["error"] = {"code": row.outcome.code, "detail": row.outcome.message}
        else:
            fields |= row.outcome.model_dump(exclude_none=True)
        if row.overlay_file:
            fields["overlay_file"] = row.overlay_file
        print(",\n" if number else "[\n", json.dumps(fields), sep="", end="")
    print("\n]")


def _print_csv(rows: Iterable[Row], run: PredictRun) -> None:
    from cxr_triage.validation.reporting.tables import write_csv

    columns = ["file", "priority", "urgency", "label", *(f"p_{label}" for label in run.labels)]
    columns += ["involved", "involved_left", "involved_right", "sides", "inverted", "model", "version"]
    columns += ["reason", "error", "overlay_file", "rotation", "warnings", "findings"]
    for spec in run.pipeline.findings:
        columns += [f"finding_{spec.name}", f"side_{spec.name}"]
    cells = map(_csv_cells, rows)
    write_csv(sys.stdout, columns, ([_rounded(row.get(column)) for column in columns] for row in cells))


def _csv_cells(row: Row) -> dict[str, str | float | None]:
    outcome = row.outcome
    if isinstance(outcome, FilmError):
        return {"file": row.file, "priority": _NOT_ASSESSED, "reason": outcome.message, "error": outcome.code}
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
        "overlay_file": row.overlay_file,
        "rotation": outcome.rotation,
        "warnings": "|".join(warning.code for warning in outcome.warnings),
        "findings": "|".join(finding.name for finding in outcome.findings if finding.present),
        **{f"finding_{finding.name}": finding.probability for finding in outcome.findings},
        **{f"side_{finding.name}": finding.side for finding in outcome.findings},
    }


def _rounded(cell: str | float | None) -> str | float | None:
    return round(cell, 4) if isinstance(cell, float) else cell
