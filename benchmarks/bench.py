"""What the sections of one run share."""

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

_SECONDS, _REPEATS = 5, 7


class Bench:
    """`scale` multiplies every duration and count."""

    def __init__(self, *, films: Path | None, models: Path | None, device: Device, scale: float) -> None:
        pipeline = open_pipeline(Settings(device=device, models_dir=models, default_model=DEFAULT_MODEL))
        self.films, self.scale = Films(films, pipeline), scale
        self.bundles = find_bundles(models)
        self.bundle = self.bundles[DEFAULT_MODEL]
        self.device = "cuda" if pipeline.default.provider == CUDA else "cpu"
        self.variables = {f"{PREFIX}DEVICE": self.device, f"{PREFIX}MODELS_DIR": str(models or "")}

    @property
    def conditions(self) -> str:
        model, device = self.bundle.manifest, "GPU" if self.device == "cuda" else "CPU"
        return f"{machine()}; `{model.name}` {model.version} at {model.input_size} px on the {device}."

    def service(self) -> AbstractContextManager[Server]:
        return service(self.variables)

    def count(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def throughput(self, ports: Sequence[int], requests: Iterable[bytes]) -> Tally:
        checked = [calls.as_when_alone(ports[0], request) for request in requests]
        drive(ports, repeat_for(self.scale * _SECONDS / 5, checked), clients=CLIENTS)  # A warm-up.
        return drive(ports, repeat_for(self.scale * _SECONDS, checked), clients=CLIENTS)

    def latency(self, port: int, request: bytes) -> float:
        """The median, for a lone client, after one request that is not timed."""
        return drive([port], [calls.as_when_alone(port, request)] * self.count(_REPEATS), clients=1).latency

    def small_forms(self, path: str) -> list[bytes]:
        return [calls.form(path, png) for png in self.films.small_pngs]
