"""What `evaluate` does."""

from collections.abc import Sequence
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.settings import Device
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.labels import right_answers
from cxr_triage.validation.evaluation.gate import fates_of_copies, refusals_by_kind
from cxr_triage.validation.evaluation.readings import Reader
from cxr_triage.validation.evaluation.report import report
from cxr_triage.validation.evaluation.summary import Summary

FIGURES, REPORT = "figures.json", "report.html"


def evaluate_bundle(
    bundle: Bundle,
    films: Sequence[Record],
    out: Path,
    *,
    data: str,
    to_refuse: Sequence[Record],
    copies: int,
    device: Device,
) -> Summary:
    """Writes the figures and the report to `out`. `data` says in words which films these are."""
    manifest, labels = bundle.manifest, sorted({film.label for film in films})
    if not any(right_answers(label, manifest.labels) for label in labels):
        theirs, its = ", ".join(labels), ", ".join(manifest.labels)
        raise SetupError("unknown_label", f"The films' labels ({theirs}) cannot score the model's ({its}).")
    out.mkdir(parents=True, exist_ok=True)
    reader = Reader(bundle, device=device)
    readings = reader.read(films)
    summary = Summary.of(readings, manifest, data=data)
    if to_refuse:
        summary.by["kind of image to refuse"] = refusals_by_kind(reader, to_refuse)
    if manifest.thresholds and (fates := fates_of_copies(reader, readings, films=copies)):
        summary.by["altered copy"] = fates
    (out / FIGURES).write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (out / REPORT).write_text(report(summary, readings, reader), encoding="utf-8", errors="replace")
    return summary
