"""A bundle's model card: its manifest in words, then what its authors wrote of data, terms and limits."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from pydantic import JsonValue, ValidationError

from cxr_triage.inference.bundle import CARD, Bundle
from cxr_triage.inference.manifest import FindingSpec, Manifest
from cxr_triage.triage.wording import NOTICE, limits_of
from cxr_triage.validation.evaluation.summary import Summary
from cxr_triage.validation.evaluation.tables import METHOD, provenance, tables_of
from cxr_triage.validation.reporting.tables import Table, as_markdown, escape_markdown

_MARKER = "<!-- The text above is generated from manifest.json. The text below is kept as it is written. -->"
_UNWRITTEN = "## Data, terms and limits\n\nThe author of this bundle has not described them."


def write_card(bundle: Bundle, *, authored: str | None = None) -> None:
    """Write the card. `authored` is Markdown; without it, the card keeps the authored text that it has."""
    authored = authored_text(bundle) if authored is None else authored
    card = "\n\n".join([*_generated(bundle.manifest), _MARKER, authored.strip()])
    (bundle.folder / CARD).write_text(card + "\n", encoding="utf-8", newline="\n")


def authored_text(bundle: Bundle) -> str:
    """Return all of a card that was not generated."""
    card = bundle.folder / CARD
    return card.read_text(encoding="utf-8").split(_MARKER, 1)[-1] if card.exists() else _UNWRITTEN


def record(bundle: Bundle, summary: Summary) -> None:
    """Put an evaluation in the bundle's manifest and card, in place of an earlier one on the same films."""
    figures = {**bundle.manifest.figures, summary.data: summary.model_dump()}
    write_card(Bundle.seal(bundle.folder, bundle.manifest.model_copy(update={"figures": figures})))


def summaries_in(manifest: Manifest) -> dict[str, Summary]:
    """Return the entries of the manifest's `figures` that are evaluations. The others may hold anything."""
    summaries = {}
    for name, entry in manifest.figures.items():
        with suppress(ValidationError):
            summaries[name] = Summary.model_validate(entry)
    return summaries


def _generated(manifest: Manifest) -> Iterator[str]:
    yield f"# {escape_markdown(manifest.name)} {escape_markdown(manifest.version)}"
    yield escape_markdown(manifest.description)
    yield f"**{NOTICE}** {_role(manifest)}"
    if manifest.findings:
        header = ["Finding", "Code", "Present from", "Priority", "Stat from", "AUC"]
        yield "## Findings"
        yield as_markdown(Table("", header, list(map(_finding_row, manifest.findings))))
    shown = {"labels", "input_size", "calibration", "thresholds"}
    yield from _facts("Model", manifest.model_dump(mode="json", include=shown))
    yield from _facts("Training", manifest.training)
    summaries = summaries_in(manifest)
    for summary in summaries.values():
        yield f"## Figures on {escape_markdown(summary.data)}"
        yield f"{escape_markdown(provenance(summary))} {METHOD}"
        for table in tables_of(summary):
            yield f"### {escape_markdown(table.title)}"
            yield as_markdown(table)
    yield from _facts("Other figures", {k: v for k, v in manifest.figures.items() if k not in summaries})


def _role(manifest: Manifest) -> str:
    if manifest.is_add_on:
        return "This bundle adds its findings to those of the default model, which gates each film."
    if manifest.thresholds is None:
        return "This bundle only classifies. The default model gates each film and sets its priority."
    limits = limits_of(manifest)
    return f"{escape_markdown(limits[0].upper() + limits[1:])}."


def _finding_row(spec: FindingSpec) -> list[str]:
    return [
        spec.words,
        f"{spec.code.scheme} {spec.code.value}",
        f"{spec.threshold:.3g}",
        spec.priority if spec.raises_priority else "raises none",
        "" if spec.stat_from is None else f"{spec.stat_from:.3g}",
        "" if spec.auc is None else f"{spec.auc:.3f}",
    ]


def _facts(title: str, facts: Mapping[str, JsonValue]) -> Iterator[str]:
    if rows := list(_flattened(facts, "")):
        yield f"## {title}"
        yield as_markdown(Table(title, ["Item", "Value"], rows))


def _flattened(facts: Mapping[str, JsonValue], above: str) -> Iterator[list[str]]:
    """Yield a row for each group of plain values, named by the way down to it."""
    for key, value in facts.items():
        if isinstance(value, list) and _holds_facts(value):
            value = {str(place): item for place, item in enumerate(value, 1)}
        if not isinstance(value, dict):
            value = {"": value}
        nested = {name: item for name, item in value.items() if _holds_facts(item)}
        plain = [
            (name, item) for name, item in value.items() if name not in nested and item not in (None, [])
        ]
        if plain:
            yield [above + key, "; ".join(f"{name} {_in_words(item)}".strip() for name, item in plain)]
        yield from _flattened(nested, f"{above}{key}: ")


def _holds_facts(value: JsonValue) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_holds_facts, value)))


def _in_words(value: JsonValue) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
