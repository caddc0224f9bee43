"""The few-shot stage, from a frozen encoder and a list of films to a network."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.selection import classes_of, stratified
from cxr_triage_training.engine.config import FewShotConfig
from cxr_triage_training.engine.runs import NETWORK, Run
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.fewshot.frozen import Frozen
from cxr_triage_training.recipes.fewshot.layers import OneLayer, TwoLayers


def draw_shots(films: Sequence[Record], shots: int, seed: int) -> list[Record]:
    label, fewest = Counter(film.label for film in films).most_common()[-1]
    if fewest < shots:
        raise SetupError("too_few_films", f"{label} has too few films: {fewest}, and {shots} are needed.")
    return stratified(films, lambda _: shots, seed)


def train_few_shot(
    folder: Path,
    films: Sequence[Record],
    frozen: Frozen,
    config: FewShotConfig,
    layers: type[OneLayer] = TwoLayers,
) -> Network:
    films = draw_shots(films, config.shots, config.seed) if config.shots else films
    classes = classes_of(films)
    run = Run(folder, "few-shot", frozen.start, config, films)
    if not run.finished:
        targets = [classes.index(film.label) for film in films]
        fit(stage := layers(torch.stack(frozen.features(films)), targets, config))
        network = Network(frozen.encoder, classes, input_size=frozen.size)
        network.head.linear.load_state_dict(stage.folded())
        run.finish_network(network)
    return Network.load(folder / NETWORK)[0]
