"""From settings to a pipeline, and the number of threads that keep it busy."""

from cxr_triage.cores import usable_cores
from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import find_bundles
from cxr_triage.inference.session import CUDA
from cxr_triage.settings import PREFIX, Settings
from cxr_triage.triage.pipeline import DEFAULT_MODEL, Pipeline


def open_pipeline(settings: Settings) -> Pipeline:
    bundles, default = find_bundles(settings.models_dir), settings.default_model or DEFAULT_MODEL
    if default not in bundles:
        raise SetupError("bad_setting", f"{PREFIX}DEFAULT_MODEL: choose one of {', '.join(bundles)}.")
    return Pipeline(bundles, device=settings.device, default=default)


def count_workers(settings: Settings, pipeline: Pipeline) -> int:
    """One a core; with a GPU two, so that some decode while the others wait in a batch."""
    return settings.workers or usable_cores() * (2 if pipeline.default.provider == CUDA else 1)
