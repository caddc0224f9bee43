"""The bundle and the films that a command's options name."""

from collections.abc import Sequence
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle, find_bundles
from cxr_triage.settings import Settings
from cxr_triage.triage.pipeline import DEFAULT_MODEL
from cxr_triage.validation.catalog import Record, select

ALL = "all"


def choose_bundle(model: str | None, settings: Settings) -> Bundle:
    """By a name that the service would know or, failing that, by its folder."""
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
    source: Path,
    *,
    splits: Sequence[str],
    collections: Sequence[str] = (),
    without: Sequence[str] = (),
) -> tuple[list[Record], str]:
    """The films, and which they are in words."""
    splits = () if ALL in map(str.casefold, splits) else splits
    chosen = select(records, splits=splits, collections=collections, without=without)
    limits = {"split": splits, "collection": collections, "without": without}
    words = [f"{kind} {' and '.join(sorted(names)).casefold()}" for kind, names in limits.items() if names]
    return chosen, ", ".join([source.resolve().name, *words])
