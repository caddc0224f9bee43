"""A bundle's model card: its manifest in words, then what its authors wrote of data, terms and limits."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import JsonValue, ValidationError

from cxr_triage.inference.bundle import CARD, Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.triage.wording import NOTICE, limits_of
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.evaluation.tables import METHOD, Cell, Table, parts_of, tables_of
from cxr_triage.validation.reporting.tables import markdown_table

_MARKER = "<!-- The text above is generated from manifest.json. The text below is kept as it is written. -->"
_UNWRITTEN = "## Data, terms and limits\n\nThe author of this bundle has not described them."


def write_card(bundle: Bundle, *, authored: str | None = None) -> None:
    """`authored` is Markdown. Without it, the card keeps the authored text that it has."""
    authored = authored_text(bundle) if authored is None else authored
    card = "\n\n".join([*_generated(bundle.manifest), _MARKER, authored.strip()])
    (bundle.folder / CARD).write_text(card + "\n", encoding="utf-8", newline="\n")


def authored_text(bundle: Bundle) -> str:
    """All of a card that was not generated counts as authored."""
    card = bundle.folder / CARD
    return card.read_text(encoding="utf-8").split(_MARKER, 1)[-1] if card.exists() else _UNWRITTEN


def record(bundle: Bundle, summary: Summary) -> None:
    """Put an evaluation in the bundle's manifest and card, in place of an earlier one on the same films."""
    figures = {**bundle.manifest.figures, summary.data: summary.model_dump()}
    write_card(Bundle.seal(bundle.folder, bundle.manifest.model_copy(update={"figures": figures})))


def summaries_in(manifest: Manifest) -> dict[str, Summary]:
    """The entries of `figures` that are evaluations. The others may hold anything."""
    summaries = {}
    for name, entry in manifest.figures.items():
        with suppress(ValidationError):
            summaries[name] = Summary.model_validate(entry)
    return summaries


def _generated(manifest: Manifest) -> Iterator[str]:
    yield f"# {_text(manifest.name)} {_text(manifest.version)}"
    yield _text(manifest.description)
    yield f"**{NOTICE}** {limits_of(manifest).capitalize()}."
    if manifest.thresholds is None:
        yield "This bundle only classifies. The default model gates each film and sets its priority."
    shown = {"labels", "input_size", "calibration", "thresholds"}
    yield from _facts("Model", manifest.model_dump(mode="json", include=shown))
    yield from _facts("Training", manifest.training)
    summaries = summaries_in(manifest)
    for summary in summaries.values():
        yield f"## Figures on {_text(summary.data)}"
        yield f"{summary.films} films. {METHOD}"
        for table in tables_of(summary):
            yield f"### {_text(table.title)}"
            yield _markdown(table)
    yield from _facts("Other figures", {k: v for k, v in manifest.figures.items() if k not in summaries})


def _facts(title: str, facts: Mapping[str, JsonValue]) -> Iterator[str]:
    if rows := list(_flattened(facts, "")):
        yield f"## {title}"
        yield _markdown(Table(title, ["Item", "Value"], rows))


def _flattened(facts: Mapping[str, JsonValue], above: str) -> Iterator[list[Cell]]:
    for key, value in facts.items():
        if isinstance(value, list) and any(isinstance(item, dict) for item in value):
            value = {str(place): item for place, item in enumerate(value, 1)}
        if isinstance(value, dict):
            yield from _flattened(value, f"{above}{key}: ")
        elif value not in (None, []):
            yield [above + key, ", ".join(map(str, value)) if isinstance(value, list) else str(value)]


def _markdown(table: Table) -> str:
    def cell(content: Cell) -> str:
        value, *rest = parts_of(content)
        return f"{value} ({', '.join(rest)})" if rest else _text(value)

    return markdown_table([*map(_text, table.header)], (map(cell, row) for row in table.rows))


def _text(text: str) -> str:
    """On one line, with nothing that Markdown would act on."""
    return re.sub(r"[\\`*\[\]<>|~]|(?<!\w)_", r"\\\g<0>", " ".join(text.split()))
