"""`cxr-triage predict`: many files through the pipeline, on every core."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from cxr_triage.errors import FilmError, SetupError, UnreadableFilmError, file_errors
from cxr_triage.imaging import MAX_FILE_BYTES, decode
from cxr_triage.imaging.folders import OVERLAY_SUFFIX, walk_files
from cxr_triage.inference.session import CUDA
from cxr_triage.runtime.workers import count_workers
from cxr_triage.settings import Settings
from cxr_triage.triage.pipeline import Task, open_pipeline
from cxr_triage.triage.prediction import Prediction

_MAX_NAME_BYTES = 255


@dataclass(frozen=True)
class Row:
    """What became of one file."""

    file: str
    outcome: Prediction | FilmError
    overlay_file: str | None = None
    overlay_error: str | None = None
    """Why the overlay that was asked for could not be written."""


class PredictRun:
    """Yields a row for each file, in order. No fault of one file ends the run."""

    def __init__(
        self,
        paths: list[Path],
        *,
        overlays: Path | None,
        task: Task | None,
        model: str | None,
        explain: str | None,
    ) -> None:
        self._files = _find_files(paths)
        if not self._files:
            raise SetupError("no_films", f"There are no files in {', '.join(map(_printable, paths))}.")
        settings = Settings.load()
        self.pipeline = open_pipeline(settings)
        self.model = self.pipeline.choose(task=task, model=model, explain=explain).manifest.name
        self.labels = self.pipeline.labels(task=task, model=model)
        self.shows_class = bool(task or model or settings.name_diseases)
        """Whether people are shown the likeliest class, which may name a disease."""
        self.failures = 0
        """How many files so far were not assessed, or did not get their overlay."""
        self._workers = count_workers(settings, on_gpu=self.pipeline.default.provider == CUDA)
        self._task = task
        self._explain = explain
        self._overlays = _prepare_overlays(self._files, overlays, given=paths) if overlays else {}

    def __iter__(self) -> Iterator[Row]:
        warnings.simplefilter("ignore")  # Those of the decoders quote the patient's tags.
        threads = ThreadPoolExecutor(self._workers)
        try:
            rows = threads.map(self._assess, self._files)
            for row in tqdm(rows, total=len(self._files), unit="film", delay=1, leave=False, disable=None):
                self.failures += isinstance(row.outcome, FilmError) or row.overlay_error is not None
                yield row
        finally:
            threads.shutdown(cancel_futures=True)

    def _assess(self, file: Path) -> Row:
        name = _printable(file)
        try:
            assessment = self.pipeline.assess(decode(_read(file)), task=self._task, model=self.model)
        except FilmError as error:  # The row gets a copy, since the original's frames hold the file.
            return Row(name, FilmError(error.code, error.message))
        prediction = Prediction.of(assessment, explain=self._explain)
        if (overlay := self._overlays.get(file)) is None:
            return Row(name, prediction)
        try:
            overlay.parent.mkdir(parents=True, exist_ok=True)
            overlay.write_bytes(assessment.overlay(explain=self._explain))
        except OSError as error:
            fault = f"Cannot write {_printable(overlay)}: {error.strerror}."
            return Row(name, prediction, overlay_error=fault)
        return Row(name, prediction, overlay_file=_printable(overlay))


def _find_files(paths: Iterable[Path]) -> list[Path]:
    """List each file once, in the order given. One that cannot be read stays in, to be reported."""
    return list({_absolute(file): file for path in paths for file in walk_files(path)}.values())


def _prepare_overlays(files: list[Path], folder: Path, *, given: list[Path]) -> dict[Path, Path]:
    """Create the folder, and name each file's overlay.

    Overlays mirror the tree under the `given` paths and keep the films' extensions, so no two have one name.
    """
    with file_errors():
        folder.mkdir(parents=True, exist_ok=True)
    root = os.path.commonpath([*map(_absolute, given), *(_absolute(file).parent for file in files)])
    return {
        file: folder / _absolute(file).parent.relative_to(root) / _overlay_name(file.name) for file in files
    }


def _overlay_name(name: str) -> str:
    """Add the suffix. A name that has no room for it is cut, and a digest keeps it apart from its like."""
    encoded = os.fsencode(name)
    room = _MAX_NAME_BYTES - len(OVERLAY_SUFFIX)
    if len(encoded) > room:
        digest = f"~{hashlib.sha256(encoded).hexdigest()[:12]}"
        name = encoded[: room - len(digest)].decode(errors="ignore") + digest
    return name + OVERLAY_SUFFIX


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)  # One byte past the limit is enough to have it refused.
    except OSError as error:
        raise UnreadableFilmError("cannot_read", f"{error.strerror}.") from error


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))


def _printable(path: Path) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")
