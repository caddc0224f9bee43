"""The Python API: a file in and an assessment out, with no server."""

import os
from functools import cache
from pathlib import Path

from cxr_triage import imaging
from cxr_triage.errors import ChoiceError
from cxr_triage.imaging import Film
from cxr_triage.inference.bundle import find_bundles
from cxr_triage.settings import Device
from cxr_triage.triage.assessment import Assessment
from cxr_triage.triage.pipeline import ADULT_AGE, DEFAULT_MODEL, Pipeline, Task

type File = str | os.PathLike[str] | bytes
type Source = File | Film
"""A film is the path of a DICOM, PNG or JPEG file, that file's bytes, or what `decode` returned."""


class Assessor:
    """Loads the models once, and then assesses any number of films, from any number of threads.

    The arguments mean what the service's settings of the same names do. The environment is not read.

    Args:
        models_dir: A model bundle, or a folder of them, to load beside the shipped ones.
        default_model: The bundle that gates each film and sets its priority.
        device: `cpu`, `cuda`, or `auto` for a GPU if one works.
        name_diseases: Whether the reason names the likeliest disease.
        adult_age: The film of a patient who is younger than this is never routine.

    Raises:
        SetupError: A bundle is damaged, or the device cannot be used.
    """

    def __init__(
        self,
        models_dir: str | os.PathLike[str] | None = None,
        *,
        default_model: str = DEFAULT_MODEL,
        device: Device = "auto",
        name_diseases: bool = False,
        adult_age: float = ADULT_AGE,
    ) -> None:
        bundles = find_bundles(None if models_dir is None else Path(models_dir).expanduser())
        if default_model not in bundles:
            raise ChoiceError("unknown_model", f"There is no such model. Choose: {', '.join(bundles)}.")
        self._pipeline = Pipeline(
            bundles, device=device, default=default_model, name_diseases=name_diseases, adult_age=adult_age
        )

    def assess(self, film: Source, *, task: str | None = None, model: str | None = None) -> Assessment:
        """Say what a chest film shows and how soon it should be read.

        Args:
            film: The path or the bytes of a DICOM, PNG or JPEG file, or a decoded `Film`.
            task: `four-class` or `binary`. Left out, the model answers over its own labels.
            model: The model that gives the class probabilities. The priority is always the default's.

        Raises:
            FilmError: The film cannot be assessed. Never treat it as routine.
            ChoiceError: The task or the model is not on offer.
            OSError: The path cannot be read.
        """
        if task is not None and task not in set(Task):
            raise ChoiceError("unsupported_task", f"There is no such task. Choose: {', '.join(Task)}.")
        decoded = film if isinstance(film, Film) else decode(film)
        return self._pipeline.assess(decoded, task=Task(task) if task else None, model=model)


def assess(film: Source, *, task: str | None = None, model: str | None = None) -> Assessment:
    """Assess a film with the shipped models, which the first call loads. See `Assessor.assess`."""
    return _shipped().assess(film, task=task, model=model)


def decode(file: File) -> Film:
    """Read a DICOM, PNG or JPEG file, given as its path or its bytes, as a grey picture with bone bright.

    Raises:
        FilmError: The file is not one readable picture within the limits.
        OSError: The path cannot be read.
    """
    if isinstance(file, bytes):
        return imaging.decode(file)
    with Path(file).open("rb") as stream:
        return imaging.decode(
            stream.read(imaging.MAX_FILE_BYTES + 1)
        )  # One byte more is refused as too large.


@cache
def _shipped() -> Assessor:
    return Assessor()
