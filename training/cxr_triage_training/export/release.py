"""A finished run to a bundle that is ready to serve: exported, fitted, checked and described."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import Manifest, Thresholds
from cxr_triage.validation.calibration.fitter import Fitter
from cxr_triage.validation.card import write_card
from cxr_triage.validation.catalog.loading import Record, select
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage.validation.catalog.selection import named, training_films
from cxr_triage.validation.evaluation.readings import Reader
from cxr_triage_training.engine.runs import NETWORK
from cxr_triage_training.export.bundling import compare, export
from cxr_triage_training.models.network import Network

MOST_INT8_DRIFT, MOST_DRIFT = 0.025, 0.05
"""Mean gaps from PyTorch's probabilities. Past one a graph is made in float; past both it is refused."""

_IN_FLOAT = "Its activations lose too much in int8, so a CPU computes them in float, which is slower."


def release(
    run: Path,
    folder: Path,
    films: Sequence[Record],
    *,
    version: str,
    description: str | None,
    frontal_from: float,
    samples: int,
) -> tuple[Bundle, list[str]]:
    """The bundle, and notes on its fit. Films that a `robust` run left out stay out.

    `folder` is written last, so a failed check leaves what it held.
    """
    if not (run / NETWORK).is_file():
        raise SetupError("unfinished_run", f"{run} holds no finished classifier.")
    network, training = Network.load(run / NETWORK)
    left_out = [name for stage in training.get("stages", []) for name in stage.get("without", [])]
    films, notes = named(films, without=left_out), []
    train = training_films(films)
    val = select(films, splits=["val"]) if network.triage else [f for f in films if f.split == "val"]
    # Should `val` be too small to fit them, nothing is routine and half the lungs is stat.
    unfitted = Thresholds(routine_below=0, stat_from=0.5, frontal_from=frontal_from)
    manifest = Manifest(
        name=folder.resolve().name,
        version=version,
        description=description or f"Tells {', '.join(network.labels)} apart on frontal chest films.",
        labels=network.labels,
        input_size=network.input_size,
        thresholds=unfitted if network.triage else None,
        training=training,
    )
    ranges, checks = (_sample(part, samples, network.input_size) for part in (train, val or train))
    with tempfile.TemporaryDirectory() as draft:
        for in_float in (False, True):
            bundle = export(network, Path(draft), manifest, ranges, in_float=in_float)
            if network.triage:
                fitter = Fitter(bundle.manifest, Reader(bundle).read(val))
                bundle = Bundle.seal(bundle.folder, fitter.fit())
                notes = fitter.notes(bundle.manifest)
            agreement = compare(network, bundle, checks)
            if agreement.mean_probability_gap <= MOST_INT8_DRIFT:
                break
        if agreement.mean_probability_gap > MOST_DRIFT:
            message = f"The bundle's probabilities are {agreement.mean_probability_gap:.2f} from PyTorch's."
            raise SetupError("export_mismatch", message)
        int8 = {**agreement._asdict(), "activations": "float32" if in_float else "int8"}
        figures = {**bundle.manifest.figures, "int8": int8}
        bundle = bundle.copy(folder, bundle.manifest.model_copy(update={"figures": figures}))
    write_card(bundle)
    return bundle, [*notes, _IN_FLOAT] if in_float else notes


def _sample(films: Sequence[Record], count: int, size: int) -> Grey:
    return load_films([films[i].path for i in np.random.default_rng(0).permutation(len(films))[:count]], size)
