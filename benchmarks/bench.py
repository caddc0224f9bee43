"""What the tables of one run share."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks import calls
from benchmarks.films import Films
from benchmarks.load import Tally, drive, repeat_for
from benchmarks.report import machine
from benchmarks.servers import Server, service
from cxr_triage.inference.bundle import find_bundles
from cxr_triage.inference.session import CUDA
from cxr_triage.settings import PREFIX, Device, Settings
from cxr_triage.triage.pipeline import DEFAULT_MODEL, open_pipeline

CLIENTS = 8

_SECONDS = 5
_REPEATS = 7


class Bench:
    """The films, the model and the device of a run. `scale` multiplies every duration and count."""

    def __init__(self, *, films: Path | None, models: Path | None, device: Device, scale: float) -> None:
        pipeline = open_pipeline(Settings(device=device, models_dir=models, default_model=DEFAULT_MODEL))
        self.films = Films(films, pipeline)
        self.scale = scale
        self.models = models
        self.bundles = find_bundles(models)
        self.bundle = self.bundles[DEFAULT_MODEL]
        self.device: Device = "cuda" if pipeline.default.provider == CUDA else "cpu"
        self.variables = {f"{PREFIX}DEVICE": self.device, f"{PREFIX}MODELS_DIR": str(models or "")}

    @property
    def conditions(self) -> str:
        """The machine and the model, in words."""
        model = self.bundle.manifest
        device = "GPU" if self.device == "cuda" else "CPU"
        return f"{machine()}; `{model.name}` {model.version} at {model.input_size} px on the {device}."

    def service(self, **settings: object) -> AbstractContextManager[Server]:
        """Start the service. `settings` are `CXR_TRIAGE_*` variables, without the prefix."""
        return service(self.variables | {f"{PREFIX}{name}": str(value) for name, value in settings.items()})

    def count(self, full: int) -> int:
        """Return a count at this run's scale."""
        return max(1, round(full * self.scale))

    def throughput(self, ports: Sequence[int], requests: Iterable[bytes]) -> Tally:
        """Keep the server busy with these prediction requests, and check every answer."""
        checked = [calls.as_when_alone(ports[0], request) for request in requests]
        drive(ports, repeat_for(self.scale * _SECONDS / 5, checked), clients=CLIENTS)  # A warm-up.
        return drive(ports, repeat_for(self.scale * _SECONDS, checked), clients=CLIENTS)

    def latency(self, port: int, request: bytes) -> float:
        """Return the median time of a lone client's request, after one that is not timed."""
        return drive([port], [calls.as_when_alone(port, request)] * self.count(_REPEATS), clients=1).latency

    def small_forms(self, path: str) -> list[bytes]:
        """Return a request to `path` for each small film, as a browser's form would send it."""
        return [calls.form(path, png) for png in self.films.small_pngs]
