"""Li et al. score a network after each of the last third of its epochs, and so do we."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, LightningModule, Trainer

from cxr_triage.imaging import Grey
from cxr_triage.inference.manifest import COVID
from cxr_triage.validation import statistics
from cxr_triage.validation.statistics import Array
from cxr_triage_training.engine.config import scored_epochs
from cxr_triage_training.engine.runs import write_on_first_process
from cxr_triage_training.models.network import Network
from cxr_triage_training.recipes.finetune import FineTuneModule


class EpochScorer(Callback):
    """This callback keeps its scores in the run's `scores.json`.

    `truth` holds the labels of `films`. None of the `foreign` films shows COVID.
    """

    def __init__(self, folder: Path, films: Grey, truth: Sequence[str], foreign: Grey) -> None:
        self.file = folder / "scores.json"
        self.films = films
        self.truth = truth
        self.foreign = foreign
        self.epochs: list[dict[str, Any]] = []

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        """Score the network, if this is one of the last epochs."""
        assert isinstance(module, FineTuneModule)
        epochs = module.config.epochs
        if trainer.is_global_zero and epochs - trainer.current_epoch <= scored_epochs(epochs):
            module.eval()
            with trainer.precision_plugin.forward_context():
                self.epochs.append(self._score(module.network))
            module.train()
        write_on_first_process(self.file, lambda path: path.write_text(json.dumps(self.epochs), "utf-8"))

    def state_dict(self) -> dict[str, Any]:
        """Put the scores so far into a checkpoint."""
        return {"epochs": self.epochs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take the scores so far from a checkpoint."""
        self.epochs = state_dict["epochs"]

    def summary(self) -> dict[str, Any]:
        """Return each measure's mean and deviation over the scored epochs, and the last confusion matrix."""
        epochs = json.loads(self.file.read_bytes())
        series = {name: [epoch[name] for epoch in epochs] for name in epochs[0] if name != "confusion"}
        spread = {
            name: np.round([np.mean(values), np.std(values)], 4).tolist() for name, values in series.items()
        }
        return {**spread, "confusion": epochs[-1]["confusion"]}

    def _score(self, network: Network) -> dict[str, Any]:
        covid = network.labels.index(COVID)
        truth = np.array([*map(network.labels.index, self.truth)])
        probabilities = _probabilities(network, self.films)
        matrix = statistics.confusion(truth, probabilities.argmax(1), len(network.labels))
        binary = statistics.against_rest(matrix, covid)
        mix = [statistics.PAPER_COUNTS[label] for label in network.labels]
        scores = {
            "sensitivity": statistics.sensitivity(binary),
            "specificity": statistics.specificity(binary),
            "harmonic_mean": statistics.harmonic_mean(binary),
            "auc": statistics.auc(truth == covid, probabilities[:, covid]).value,
            "accuracy": statistics.accuracy(matrix),
            "reweighted_accuracy": statistics.accuracy(statistics.reweight(matrix, mix)),
            "foreign_called_covid": np.mean(_probabilities(network, self.foreign).argmax(1) == covid),
        }
        return {**{name: float(score) for name, score in scores.items()}, "confusion": matrix.tolist()}


def _probabilities(network: Network, films: Grey) -> Array:
    return network.logits(films, batch_size=64).double().softmax(1).numpy()
