"""`refit`: new heads for a bundle that triages, learned from what its int8 encoder really sees."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import FOUR_CLASSES, Calibration, Manifest
from cxr_triage.inference.session import Session
from cxr_triage.validation.card import authored_text
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.pixels import on_all_cores
from cxr_triage.validation.catalog.selection import check_names, describe, training_films
from cxr_triage.validation.publishing import check_destination, check_not_source, publish
from cxr_triage.validation.scoring import Scorer, thresholds_of
from cxr_triage.validation.seen import SeenFilms, digest_files, union
from cxr_triage_training.data.sampling import EpochDataset
from cxr_triage_training.engine.runs import seen_warning
from cxr_triage_training.export.bundling import export_on_encoder
from cxr_triage_training.export.findings import can_fit_threshold, declare_findings, fit_triage
from cxr_triage_training.models.heads import PooledHead
from cxr_triage_training.recipes.triage.config import AugmentationConfig, RefitConfig
from cxr_triage_training.recipes.triage.examples import (
    Example,
    Examples,
    Floats,
    check_films,
    learnable_findings,
)
from cxr_triage_training.recipes.triage.regression import Encoded, Outlined, fit_linear_heads

_INCOMPLETE = 0.03
"""Few films are cut off, since the head that notices it is not refitted."""
_NEW_HEADS = "The heads were refitted after this text was written, so check any figure that it gives.\n\n"


class _Look(NamedTuple):
    """What the encoder made of one example. Its `feature_map` is large, and is kept only if it is needed."""

    example: Example
    features: Floats
    feature_map: Floats | None


def refit(
    base: Bundle,
    records: Sequence[Record],
    folder: Path,
    config: RefitConfig,
    *,
    without: Sequence[str],
    version: str | None,
    overwrite: bool,
) -> tuple[Bundle, list[str]]:
    """Write `base` with heads from the train split and thresholds from val. Notes say what falls short."""
    name = folder.resolve().name
    stages = base.manifest.stages
    check_names(without, records)
    without = sorted({*without, *stages[-1].get("without", [])})
    records = select(records, without=without, strict=False)
    train = training_films(records)
    val = select(records, splits=["val"], strict=False)
    _check(base, folder, train, val)
    check_destination(folder, name, version, overwrite=overwrite)
    restyling = _restyling(stages[-1])
    encoded = _encode(Session(base, device="cpu"), Examples(train, [], restyling), config)
    finding_heads, class_head = fit_linear_heads(*encoded, config)

    details = {"without": without, **asdict(restyling), "schedule": asdict(config), "data": describe(train)}
    manifest = _unfitted(base.manifest, name, {"stages": [*stages, {"stage": "refit", **details}]})
    with tempfile.TemporaryDirectory() as scratch:
        draft = export_on_encoder(base, PooledHead.of(class_head), Path(scratch), manifest, finding_heads)
        tuned = Scorer(draft).score(val)
        manifest, notes = fit_triage(draft, tuned)
        new = SeenFilms(digest_files([film.path for film in train]), union(film.digests for film in tuned))
        bundle = publish(
            draft,
            folder,
            seen=SeenFilms.of(base) | new,
            version=version,
            manifest=manifest,
            authored=_NEW_HEADS + authored_text(base).lstrip(),
            overwrite=overwrite,
        )
    return bundle, [*notes, *seen_warning(stages, without)]


def _check(base: Bundle, folder: Path, train: Sequence[Record], val: Sequence[Record]) -> None:
    """Refuse, before the long work, whatever would lose the model or leave it with unsafe thresholds."""
    manifest = base.manifest
    names = [spec.name for spec in manifest.findings]
    if not (names and manifest.thresholds and manifest.labels == FOUR_CLASSES):
        raise SetupError("bad_option", f"{manifest.name} is not a model that `train robust` made.")
    check_not_source(folder, base)
    check_films(train)
    if learnable_findings(train) != names:
        message = f"The train films must teach the model's own findings, and no others: {', '.join(names)}."
        raise SetupError("other_findings", message)
    if unfittable := ", ".join(name for name in names if not can_fit_threshold(name, val)):
        raise SetupError(
            "too_few_films", f"The val split has too few films to fit a threshold for {unfittable}."
        )
    if SeenFilms.of(base).learned & digest_files([film.path for film in val]):
        message = (
            "The model has learned from some of the val films, so thresholds from them would be too high."
        )
        raise SetupError("seen_films", message)


def _restyling(stage: dict[str, Any]) -> AugmentationConfig:
    """Restyle as the model's last stage did, but draw nothing to refuse, since the gate is not refitted."""
    recorded = {field.name: stage[field.name] for field in fields(AugmentationConfig) if field.name in stage}
    return replace(AugmentationConfig(**recorded), spoiled=0, incomplete=_INCOMPLETE)


def _encode(
    session: Session, examples: Examples, config: RefitConfig
) -> tuple[Encoded, torch.Tensor, Outlined | None]:
    """Return what `fit_linear_heads` takes. Half the renderings are restyled, and half are as they came."""
    size = session.manifest.input_size

    def look(example: Example, *, outlined: bool = False) -> _Look:
        outputs = session.run(example.film)
        return _Look(example, outputs["features"], outputs["feature_map"] if outlined else None)

    def look_unchanged(index: int) -> _Look:
        example = examples.unchanged(index, size)
        return look(example, outlined=bool(example.maps[2].any()))

    def draws(count: int) -> EpochDataset:
        return EpochDataset(
            lambda index, rng: [look(example) for example in examples.draw(index, rng, size)],
            films=len(examples.records),
            count=count,
            seed=(config.seed, 0),
            weights=examples.weights(),
        )

    pairs = on_all_cores(draws(config.pairs).__getitem__, range(config.pairs), "Encoding restyled films")
    drawn, turns = np.unique(draws(2 * config.pairs).order, return_counts=True)
    unchanged = on_all_cores(look_unchanged, drawn.tolist(), "Encoding films")
    looks = [each for pair in pairs for each in pair]
    looks += [each for each, count in zip(unchanged, turns, strict=True) for _ in range(count)]
    rows = [
        (each.features, each.example.classes, each.example.findings, each.example.site_priors)
        for each in looks
    ]
    gaps = np.stack([first.features - second.features for first, second in pairs])
    outlined = [
        (each.feature_map, each.example.maps[2]) for each in unchanged if each.feature_map is not None
    ]
    lesions = Outlined(*default_collate(outlined)) if outlined else None
    return Encoded(*default_collate(rows)), torch.from_numpy(gaps), lesions


def _unfitted(base: Manifest, name: str, training: dict[str, Any]) -> Manifest:
    """Return the manifest of `base` without the thresholds, calibration and figures of its old heads."""
    names = [spec.name for spec in base.findings]
    blank = declare_findings(base, names, frontal_from=thresholds_of(base).frontal_from)
    # Export's check of the graph against PyTorch was of the old heads. Only its precision still holds.
    int8: Any = base.figures.get("int8", {})
    figures = {"int8": {"activations": int8["activations"]}} if "activations" in int8 else {}
    kept = {"narrow_weights": base.narrow_weights, "thresholds": base.thresholds}
    update = {"name": name, "training": training, "calibration": Calibration(), "figures": figures}
    return blank.model_copy(update=update | kept)
