"""`predict`: many files through the pipeline, on every core."""

import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from cxr_triage.cli.files import find_films, name_overlays
from cxr_triage.errors import FilmError, SetupError, UnreadableFilmError
from cxr_triage.imaging import MAX_FILE_BYTES, decode
from cxr_triage.inference.session import CUDA
from cxr_triage.runtime.workers import count_workers
from cxr_triage.settings import Settings
from cxr_triage.triage.pipeline import Task, open_pipeline
from cxr_triage.triage.prediction import Prediction


@dataclass(frozen=True)
class Row:
    file: str
    outcome: Prediction | FilmError
    overlay: str | None = None


class Batch:
    """Yields a row for each file, in order, counting those that are `refused`."""

    def __init__(
        self,
        paths: list[Path],
        *,
        overlays: Path | None,
        task: Task | None,
        model: str | None,
        explain: str | None,
    ) -> None:
        self._films = find_films(paths)
        if not self._films:
            raise SetupError("no_films", f"There are no files in {', '.join(map(_printable, paths))}.")
        self._overlays = name_overlays(self._films, overlays, given=paths) if overlays else {}
        settings = Settings.load()
        self._pipeline = open_pipeline(settings)
        self._workers = count_workers(settings, on_gpu=self._pipeline.default.provider == CUDA)
        self._task, self._explain = task, explain
        self._pipeline.choose(task=task, model=model, explain=explain)
        self.limits = self._pipeline.limits
        self.labels = self._pipeline.labels(task=task, model=model)
        self.default_model = self._pipeline.default.manifest.name
        self.model = model or self.default_model
        self.refused = 0

    def __iter__(self) -> Iterator[Row]:
        warnings.simplefilter("ignore")  # Those of the decoders quote the patient's tags.
        threads = ThreadPoolExecutor(self._workers)
        try:
            rows = threads.map(self._assess, self._films)
            for row in tqdm(rows, total=len(self._films), unit="film", delay=1, leave=False, disable=None):
                self.refused += isinstance(row.outcome, FilmError)
                yield row
        finally:
            threads.shutdown(cancel_futures=True)

    def _assess(self, file: Path) -> Row:
        try:
            assessment = self._pipeline.assess(decode(_read(file)), task=self._task, model=self.model)
        except FilmError as error:  # A copy, as the original's frames hold the file.
            return Row(_printable(file), FilmError(error.code, error.message))
        if overlay := self._overlays.get(file):
            _write(overlay, assessment.overlay(explain=self._explain))
        prediction = Prediction.of(assessment, explain=self._explain)
        return Row(_printable(file), prediction, _printable(overlay) if overlay else None)


def _read(file: Path) -> bytes:
    """One byte past the limit is enough to have the file refused."""
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UnreadableFilmError("cannot_read", f"{error.strerror}.") from error


def _write(file: Path, content: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    except OSError as error:
        raise SetupError("cannot_write", f"Cannot write {_printable(file)}: {error.strerror}.") from error


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
