"""`train robust`: from lists of films to a network that triages."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
from lightning.pytorch.callbacks import EMAWeightAveraging

from cxr_triage.errors import SetupError
from cxr_triage.imaging import Grey
from cxr_triage.inference.bundle import Bundle
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.catalog import Record, select
from cxr_triage.validation.catalog.selection import check_names, describe, training_films
from cxr_triage_training.engine.runs import History, InitialWeights, Run, already_seen, finished_network
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.export.restore import initial_weights, restore
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage.config import AugmentationConfig, RobustConfig
from cxr_triage_training.recipes.triage.examples import Examples, check_films, learnable_findings
from cxr_triage_training.recipes.triage.module import TriageModule

_AVERAGE_EVERY = 4
_AVERAGE_DECAY = 0.98
"""The finished weights are a moving average over about the last 200 steps."""
_LEAST_STEPS_TO_AVERAGE = 1000
"""The average of a shorter run would still hold much of its starting weights."""
_SAMPLES = 128


def train_robust(
    folder: Path,
    films: Sequence[Record],
    others: Sequence[Record],
    start: InitialWeights | Bundle,
    config: RobustConfig,
    augmentation: AugmentationConfig,
    *,
    without: Sequence[str],
    teachers: Sequence[Path] = (),
) -> None:
    """Train into `folder`. `others` are images to refuse, labelled by kind. Both may hold every split.

    `teachers` are finished runs of this stage, whose answers the network learns beside the labels.
    """
    check_names(without, [*films, *others])
    films, others = (
        training_films(select(records, without=without, strict=False)) for records in (films, others)
    )
    if any(size % 32 for size in config.sizes):
        raise SetupError("bad_option", "Each film size must be a multiple of 32.")
    check_films(films)
    first = initial_weights(start) if isinstance(start, Bundle) else start
    details = {"without": sorted(without), **asdict(augmentation), "to_refuse": describe(others)}
    taught_by = [_teacher(path, learnable_findings(films), without) for path in teachers]
    if taught_by:
        details["teachers"] = [history for _, history in taught_by]
    run = Run(folder, "robust", first, config, films, **details)
    if run.finished:
        return
    examples = Examples(films, others, augmentation)
    network = Network(first.encoder(), FOUR_CLASSES, input_size=config.sizes[-1], findings=examples.findings)
    if isinstance(start, Bundle):
        restore(network, start, _renderings(examples, config.sizes[0]))
    elif first.network and first.network.triage:
        network.take_heads(first.network)
    steps = config.epochs * (config.films_per_epoch or len(examples.records)) // config.batch_size
    average = EMAWeightAveraging(decay=_AVERAGE_DECAY, update_every_n_steps=_AVERAGE_EVERY)
    module = TriageModule(network, examples, config, [teacher for teacher, _ in taught_by])
    fit(module, folder, [average] if steps >= _LEAST_STEPS_TO_AVERAGE else [])
    run.finish_network(network)


def _teacher(run: Path, findings: Sequence[str], without: Sequence[str]) -> tuple[Network, History]:
    """Load a teacher. One that saw a site that is left out would pass on what it learned there."""
    network, training = finished_network(run)
    if network.findings != tuple(findings):
        raise SetupError("bad_teacher", f"{run} must be a `train robust` run on {', '.join(findings)}.")
    stages = training["stages"]
    # A teacher's catalog may have named no sites, so it must also have been told to leave this one out.
    told = {name.casefold() for name in stages[-1]["without"]}
    if seen := {name.casefold() for name in without} - told | set(already_seen(stages, without)):
        raise SetupError("bad_teacher", f"{run} was not trained without {', '.join(sorted(seen))}.")
    return network, stages


def _renderings(examples: Examples, size: int) -> Grey:
    rng = np.random.default_rng(0)
    weights = examples.weights()
    chosen = rng.choice(len(weights), _SAMPLES, p=weights / weights.sum())
    return np.stack([examples.draw(int(index), rng, size)[0].film for index in chosen])
