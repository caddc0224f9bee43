"""The bundle and the films that a command's options name, and whether they fit each other."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle, find_bundles
from cxr_triage.inference.manifest import Manifest
from cxr_triage.settings import Settings
from cxr_triage.triage.pipeline import DEFAULT_MODEL
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.labels import is_known, right_answers

ALL = "all"

_LABELS_NAMED = 10


def choose_bundle(model: str | None, settings: Settings) -> Bundle:
    """Open a bundle by a name that the service would know or, failing that, by its folder."""
    model = model or settings.default_model or DEFAULT_MODEL
    bundles = find_bundles(settings.models_dir) if Path(model).name == model else {}
    if model in bundles:
        return bundles[model]
    if not Path(model).is_dir():
        names = ", ".join(bundles or find_bundles(settings.models_dir))
        raise SetupError("unknown_model", f"{model} is neither a bundle's folder nor one of: {names}.")
    return Bundle.open(Path(model))


def choose_films(
    records: Sequence[Record],
    source: Path | str,
    *,
    splits: Sequence[str],
    collections: Sequence[str] = (),
    only: Sequence[str] = (),
    without: Sequence[str] = (),
) -> tuple[list[Record], str]:
    """Return the selected films, and which they are in words. `source` is their list, or words for it."""
    splits = () if ALL in map(str.casefold, splits) else splits
    chosen = select(records, splits=splits, collections=collections, only=only, without=without)
    limits = {"split": splits, "collection": collections, "only": only, "without": without}
    words = [f"{kind} {' and '.join(sorted(names)).casefold()}" for kind, names in limits.items() if names]
    name = source.resolve().name if isinstance(source, Path) else source
    return chosen, ", ".join([name, *words])


def check_labels(records: Sequence[Record], manifests: Sequence[Manifest]) -> None:
    """Refuse a label that has no known meaning, and films that can say nothing about a model.

    A word such as `NAD` or `Inconclusive` would otherwise be taken for a disease.
    """
    names = {name for each in manifests for name in (*each.labels, *(spec.name for spec in each.looks_for))}
    names |= {name for record in records for name in record.findings}
    counts = Counter(record.label for record in records)
    if unknown := [label for label, _ in counts.most_common() if not is_known(label, names)]:
        listed = ", ".join(f"{label} ({counts[label]})" for label in unknown[:_LABELS_NAMED])
        example = next(record.path for record in records if record.label == unknown[0])
        advice = f"Say what each means, as in --label {unknown[0]}=normal, =abnormal, =effusion or =skip"
        raise SetupError("unknown_label", f"These labels are unknown: {listed}. See {example}. {advice}.")
    for manifest in manifests:
        scores_classes = any(right_answers(label, manifest.labels) for label in counts)
        scores_findings = any(r.shows(spec.name) is not None for spec in manifest.looks_for for r in records)
        if not (scores_classes or scores_findings or manifest.thresholds):
            theirs = ", ".join(sorted(counts))
            its = ", ".join(manifest.labels)
            raise SetupError(
                "unknown_label", f"The films' labels ({theirs}) cannot score the model's ({its})."
            )
