"""A run is a folder: `run.json` says how it was made, beside a checkpoint and, at the end, its product."""

import hashlib
import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import lightning
import torch

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.selection import describe
from cxr_triage_training.engine.config import TrainConfig
from cxr_triage_training.engine.trainer import CHECKPOINT, is_first_process, write_atomically
from cxr_triage_training.models.encoder import Encoder
from cxr_triage_training.models.network import Network

RECORD = "run.json"
ENCODER = "encoder.pt"
NETWORK = "network.pt"

type History = list[dict[str, Any]]
"""The stages that made some weights, first to last. It names no path, since manifests publish it."""


@dataclass(frozen=True)
class InitialWeights:
    """These are the weights that a stage begins with, and the record of how they were made."""

    history: History
    encoder: Callable[[], Encoder]
    """This builds the encoder, which may mean a download, so a finished run never calls it."""
    network: Network | None = None
    """The whole classifier, if the encoder is that of a finished one."""

    @classmethod
    def of(cls, source: str | Path, *, pretrained: bool = True) -> Self:
        """Find the weights that `source` names: a finished run, an encoder file, or a timm architecture."""
        if pretrained and (Path(source) / NETWORK).is_file():
            network, training = Network.load(Path(source) / NETWORK)
            return cls(training["stages"], network.encoder.train, network.train())
        file = Path(source) / ENCODER if Path(source).is_dir() else Path(source)
        if not file.is_file():
            if not Encoder.knows(str(source)):
                message = f"{source} is neither a finished run nor a timm architecture."
                raise SetupError("unknown_start", message)
            weights = "published" if pretrained else "random"
            history = [{"stage": "start", "architecture": str(source), "weights": weights}]
            return cls(history, lambda: _architecture(str(source), pretrained=pretrained))
        if not pretrained:
            raise SetupError("bad_option", "Random weights need an architecture to start from, not a run.")
        record = file.with_name(RECORD)
        history = read_history(record) if record.exists() else [{"stage": "start", "weights": checksum(file)}]
        return cls(history, lambda: Encoder.load(file))


class Run:
    """One stage of training, in its folder.

    Opening a run seeds the process, and refuses a folder that was begun with other options or films.
    `more` is recorded beside the options.
    """

    def __init__(
        self,
        folder: Path,
        stage: str,
        start: InitialWeights,
        config: TrainConfig,
        films: Sequence[Record],
        **more: Any,
    ) -> None:
        last = {"stage": stage, **more, "schedule": asdict(config), "data": describe(films)}
        self.folder = folder
        self.history = json.loads(json.dumps([*start.history, last]))
        record = folder / RECORD
        if record.exists() and any(folder.glob("*pt")):
            if changes := "; ".join(_changes(read_history(record), self.history)):
                message = f"{folder} was begun with other options ({changes}). Use those, or a new folder."
                raise SetupError("changed_run", message)
        else:
            write_on_first_process(
                record, lambda path: path.write_text(json.dumps(self.history, indent=2), "utf-8")
            )
        lightning.seed_everything(config.seed, verbose=False)

    @property
    def finished(self) -> bool:
        """Whether the run has left its encoder or its network."""
        return (self.folder / ENCODER).exists() or (self.folder / NETWORK).exists()

    def finish_encoder(self, encoder: Encoder) -> None:
        """End the run by saving an encoder."""
        self._finish(ENCODER, encoder.save)

    def finish_network(self, network: Network) -> None:
        """End the run by saving a whole classifier."""
        self._finish(NETWORK, lambda path: network.save(path, {"stages": self.history}))

    def _finish(self, name: str, save: Callable[[Path], object]) -> None:
        write_on_first_process(self.folder / name, save)
        (self.folder / CHECKPOINT).unlink(missing_ok=True)


def finished_network(run: Path) -> tuple[Network, dict[str, Any]]:
    """Return the classifier that a run has left, and the record of its training."""
    if not (run / NETWORK).is_file():
        raise SetupError("unfinished_run", f"{run} holds no finished classifier.")
    return Network.load(run / NETWORK)


def read_history(record: Path) -> History:
    """Return the stages that a run's record lists."""
    return list(json.loads(record.read_bytes()))


def already_seen(history: History, names: Collection[str]) -> list[str]:
    """Return those of these collections, sites and labels that any stage, or any teacher, has seen."""
    seen: set[str] = set()
    for stage in history:
        for films in (stage.get("data", {}), stage.get("to_refuse", {})):
            seen.update(*(films.get(column, ()) for column in ("collections", "sites", "labels")))
        seen.update(*(already_seen(teacher, names) for teacher in stage.get("teachers", ())))
    return sorted({name.casefold() for name in names} & {name.casefold() for name in seen})


def seen_warning(history: History, without: Collection[str]) -> list[str]:
    """Return a sentence for the user if weights with this history have seen films that are now left out."""
    seen = ", ".join(already_seen(history, without))
    return (
        [f"An earlier stage saw {seen}, so figures on those films are not a new hospital's."] if seen else []
    )


def write_on_first_process(path: Path, write: Callable[[Path], object]) -> None:
    """Write a file once in a distributed run. The other processes wait for it."""
    if is_first_process():
        write_atomically(path, write)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()


def checksum(file: Path) -> str:
    """Return a file's SHA-256, by which a history names weights that came from outside."""
    return f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"


def _architecture(name: str, *, pretrained: bool) -> Encoder:
    try:
        return Encoder(name, pretrained=pretrained)
    except OSError as error:
        message = f"The weights of {name} are not in the Hugging Face cache, and could not be downloaded."
        raise SetupError("no_weights", message) from error


def _changes(before: History, now: History) -> Iterator[str]:
    """Name each way in which a command differs from the one that began the run."""
    if before[:-1] != now[:-1]:
        yield "another start"
    old, new = ({**stage, **stage["schedule"], "schedule": None} for stage in (before[-1], now[-1]))
    for name in new:
        if old.get(name) != new[name]:
            yield f"other {name}" if isinstance(new[name], dict) else f"{name} was {old.get(name)}"
