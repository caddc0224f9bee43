"""The robust stage, from lists of films to a network that triages."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import FOUR_CLASSES
from cxr_triage.validation.catalog.labels import allowed
from cxr_triage.validation.catalog.loading import Record
from cxr_triage.validation.catalog.selection import check_names, describe, named, training_films
from cxr_triage_training.engine.runs import InitialWeights, Run
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.triage.examples import Examples
from cxr_triage_training.recipes.triage.options import Remedies, RobustSchedule
from cxr_triage_training.recipes.triage.stage import RobustStage


def train_robust(
    folder: Path,
    films: Sequence[Record],
    others: Sequence[Record],
    start: InitialWeights,
    config: RobustSchedule,
    remedies: Remedies,
    *,
    without: Sequence[str],
) -> None:
    """`others` are images to refuse, labelled with their kind. Both lists may hold every split."""
    check_names(without, [*films, *others])
    films, others = (training_films(named(records, without=without)) for records in (films, others))
    _check(films, config)
    details = {"without": sorted(without), **asdict(remedies), "to_refuse": describe(others)}
    run = Run(folder, "robust", start, config, films, **details)
    if run.finished:
        return
    network = Network(start.encoder(), FOUR_CLASSES, input_size=config.sizes[-1], triages=True)
    if start.network and start.network.triage:
        network.load_state_dict(start.network.state_dict())
    fit(RobustStage(network, Examples(films, others, max(config.sizes), remedies), config), folder)
    run.finish_network(network)


def _check(films: Sequence[Record], config: RobustSchedule) -> None:
    if any(size % 32 for size in config.sizes):
        raise SetupError("bad_option", "Each film size must be a multiple of 32.")
    for label in {film.label for film in films}:
        if not allowed(label, FOUR_CLASSES).any():
            raise SetupError("unknown_label", f"The label {label} is none of {', '.join(FOUR_CLASSES)}.")
    if not any(film.lungs for film in films) or not any(film.lesions for film in films):
        raise SetupError("no_masks", "Triage is learned from masks: some films need lungs, and some lesions.")
