"""`refit`: new heads for a bundle that triages, learned from what its int8 encoder really sees."""

import tempfile
from collections.abc import Sequence
from dataclasses import asdict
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
from cxr_triage.validation.catalog.selection import describe, training_films
from cxr_triage.validation.publishing import check_destination, publish
from cxr_triage.validation.scoring import Scorer, thresholds_of
from cxr_triage.validation.seen import SeenFilms, digest_files, union
from cxr_triage_training.data.sampling import EpochDataset
from cxr_triage_training.engine.runs import seen_warning
from cxr_triage_training.export.bundling import export_on_encoder
from cxr_triage_training.export.findings import declare_findings, fit_triage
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

_RESTYLING = AugmentationConfig(spoiled=0, incomplete=0.03)
"""The gate is not refitted, so nothing is drawn for it to refuse."""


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
    train = training_films(records, without=without)
    val = select(records, splits=["val"], without=without, strict=False)
    _check(base, train, val)
    check_destination(folder, name, version, overwrite=overwrite)
    encoded = _encode(Session(base, device="cpu"), Examples(train, [], _RESTYLING), config)
    finding_heads, class_head = fit_linear_heads(*encoded, config)

    stages: Any = base.manifest.training.get("stages", [])
    stage = {
        "stage": "refit",
        "without": sorted(without),
        "schedule": asdict(config),
        "data": describe(train),
    }
    manifest = _unfitted(base.manifest, name, {"stages": [*stages, stage]})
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
            authored=authored_text(base),
            overwrite=overwrite,
        )
    return bundle, [*notes, *seen_warning(stages, without)]


def _check(base: Bundle, train: Sequence[Record], val: Sequence[Record]) -> None:
    manifest = base.manifest
    names = [spec.name for spec in manifest.findings]
    if not (names and manifest.thresholds and manifest.labels == FOUR_CLASSES):
        raise SetupError("bad_option", f"{manifest.name} is not a model that `train robust` made.")
    check_films(train)
    if learnable_findings(train) != names:
        message = f"The train films must teach the model's own findings, and no others: {', '.join(names)}."
        raise SetupError("other_findings", message)
    if not val:
        raise SetupError("no_films", "New heads need new thresholds, and no film is in the val split.")


def _encode(
    session: Session, examples: Examples, config: RefitConfig
) -> tuple[Encoded, torch.Tensor, Outlined]:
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
    return Encoded(*default_collate(rows)), torch.from_numpy(gaps), Outlined(*default_collate(outlined))


def _unfitted(base: Manifest, name: str, training: dict[str, Any]) -> Manifest:
    """Return the manifest of `base` without the thresholds, calibration and figures of its old heads."""
    names = [spec.name for spec in base.findings]
    blank = declare_findings(base, names, frontal_from=thresholds_of(base).frontal_from)
    update = {"name": name, "training": training, "calibration": Calibration(), "figures": {}}
    return blank.model_copy(update={**update, "narrow_weights": base.narrow_weights})
