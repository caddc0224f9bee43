"""A finished run to a bundle that is ready to serve: exported, fitted, checked and described."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Manifest
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import training_films
from cxr_triage.validation.publishing import check_destination, publish
from cxr_triage.validation.scoring import Scorer
from cxr_triage.validation.seen import SeenFilms, digest_files, union
from cxr_triage_training.engine.runs import finished_network
from cxr_triage_training.export.bundling import compare, export
from cxr_triage_training.export.findings import declare_findings, fit_triage

MOST_INT8_DRIFT = 0.025
"""Past this mean gap from PyTorch's probabilities, the CPU's graph is made again in float."""
MOST_DRIFT = 0.05
"""Past this one, the bundle is refused."""

_IN_FLOAT = "Its activations lose too much in int8, so a CPU computes them in float, which is slower."


def release(
    run: Path,
    folder: Path,
    films: Sequence[Record],
    *,
    version: str | None,
    description: str | None,
    frontal_from: float,
    samples: int,
    overwrite: bool,
) -> tuple[Bundle, list[str]]:
    """Return the bundle, and notes on its fit. Films that a `robust` run left out stay out.

    `folder` is written last, so a failed check leaves what it held.
    """
    network, training = finished_network(run)
    name = folder.resolve().name
    check_destination(folder, name, version, overwrite=overwrite)
    manifest = Manifest(
        name=name,
        version="1.0.0",
        description=description or f"Tells {', '.join(network.labels)} apart on frontal chest films.",
        labels=network.labels,
        input_size=network.input_size,
        training=training,
    )
    films = select(films, without=manifest.stages[-1].get("without", []), strict=False)
    train = training_films(films)
    val = select(films, splits=["val"]) if network.triage else [f for f in films if f.split == "val"]
    if network.triage:
        manifest = declare_findings(manifest, network.findings, frontal_from=frontal_from)
    ranges, checks = (_sample(part, samples, network.input_size) for part in (train, val or train))
    with tempfile.TemporaryDirectory() as draft:
        for in_float in (False, True):
            bundle = export(network, Path(draft), manifest, ranges, in_float=in_float)
            agreement = compare(network, bundle, checks)
            if agreement.mean_probability_gap <= MOST_INT8_DRIFT:
                break
        if agreement.mean_probability_gap > MOST_DRIFT:
            message = f"The bundle's probabilities are {agreement.mean_probability_gap:.2f} from PyTorch's."
            raise SetupError("export_mismatch", message)
        tuned = Scorer(bundle).score(val) if network.triage else []
        manifest, notes = fit_triage(bundle, tuned) if tuned else (manifest, [])
        int8 = {**agreement._asdict(), "activations": "float32" if in_float else "int8"}
        manifest = manifest.model_copy(update={"figures": {"int8": int8}})
        seen = SeenFilms(digest_files([film.path for film in train]), union(film.digests for film in tuned))
        bundle = publish(bundle, folder, seen=seen, version=version, manifest=manifest, overwrite=overwrite)
    return bundle, [*notes, _IN_FLOAT] if in_float else notes


def _sample(films: Sequence[Record], count: int, size: int) -> Grey:
    drawn = np.random.default_rng(0).permutation(len(films))[:count]
    return load_films([films[int(index)].path for index in drawn], size)
