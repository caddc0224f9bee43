"""What `evaluate` does: score the films that are new to a bundle, and write the results."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.settings import Device
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.choices import check_labels
from cxr_triage.validation.evaluation import robustness
from cxr_triage.validation.evaluation.metrics import differences, metrics_of
from cxr_triage.validation.evaluation.queue import ASSUMPTIONS, simulate_queue
from cxr_triage.validation.evaluation.report import report, write_predictions
from cxr_triage.validation.evaluation.summary import Comparison, Summary
from cxr_triage.validation.scoring import Scorer
from cxr_triage.validation.seen import SeenFilms

FIGURES = "figures.json"
REPORT = "report.html"
PREDICTIONS = "predictions.csv"

_FEWEST_FOR_QUEUE = 50


@dataclass(frozen=True)
class EvaluationOptions:
    """What to measure beyond one bundle's metrics on the films that are new to it."""

    against: Bundle | None = None
    """This bundle is scored on the same films."""
    include_seen: bool = False
    to_refuse: Sequence[Record] = ()
    copies: int = 0
    """This many films are tried again as negatives and turned round."""
    robustness: int = 0
    """This many are tried again with harmless changes, cut off, mirrored and in montages."""
    device: Device = "auto"


def evaluate_bundle(
    bundle: Bundle, records: Sequence[Record], out: Path, *, data: str, options: EvaluationOptions
) -> Summary:
    """Write the figures, the report and the predictions to `out`. `data` names the films in words."""
    manifest = bundle.manifest
    bundles = [bundle, options.against] if options.against else [bundle]
    check_labels(records, [each.manifest for each in bundles])
    out.mkdir(parents=True, exist_ok=True)
    scorer = Scorer(bundle, device=options.device)
    scored = scorer.score(records)
    others = Scorer(options.against, device=options.device).score(records) if options.against else scored

    memories = [SeenFilms.of(each) for each in bundles]
    # A bundle may remember a film by its own encoder's features alone.
    digests = [film.digests | again.digests for film, again in zip(scored, others, strict=True)]
    seen = [any(memory.holds(film) for memory in memories) for film in digests]
    kept = [options.include_seen or not was_seen for was_seen in seen]
    films = list(compress(scored, kept))
    seen = list(compress(seen, kept))
    if not films:
        cause = f"A model was fitted on all {len(scored)} of these films, so they would flatter it"
        raise SetupError("no_films", f"{cause}. Give it other films, or add --include-seen.")

    summary = Summary.of(films, manifest, data=data)
    summary.left_out = len(scored) - len(films)
    summary.seen = sum(seen) if any(seen) or all(memories) else None
    models = {"": films}
    if other := options.against:
        others = list(compress(others, kept))
        models["against_"] = others
        summary.comparison = Comparison(
            model=other.manifest.name,
            version=other.manifest.version,
            figures=metrics_of(others, other.manifest),
            differences=differences(others, films, (other.manifest, manifest)),
        )
    if options.to_refuse:
        summary.by["kind of image to refuse"] = robustness.refusals_by_kind(scorer, options.to_refuse)
    if manifest.thresholds:
        if len(films) >= _FEWEST_FOR_QUEUE:
            summary.queue = simulate_queue(films, manifest)
            summary.queue_assumptions = ASSUMPTIONS
        if copies := robustness.turned_copies(scorer, films, options.copies):
            summary.by["altered copy"] = copies
        summary.by |= robustness.robustness(scorer, films, options.robustness)

    (out / FIGURES).write_text(summary.model_dump_json(indent=2) + "\n", encoding="utf-8")
    (out / REPORT).write_text(report(summary, films, scorer), encoding="utf-8", errors="replace")
    write_predictions(out / PREDICTIONS, models, seen)
    return summary
