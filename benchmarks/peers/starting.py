"""Installing and starting the peers, at each setting that might be their best."""

import itertools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import CLIENTS
from benchmarks.servers import ROOT, launch, run
from cxr_triage.cores import usable_cores

_FOLDER = ROOT / ".venv-peers"
_REQUIREMENTS = Path(__file__).with_name("requirements.txt")


def on_usual_stacks[Result](
    device: str, network: str, size: int, measure: Callable[[list[int]], Result]
) -> dict[str, Result]:
    """Measure the usual stack at each setting, and return the results by setting.

    Each process has a port of its own. On a shared one, a single process can take every client.
    """
    _install()
    results = {}
    for (processes, threads), layout in itertools.product(_splits(), ([], ["--channels-last"])):
        options = ["--network", network, "--size", str(size), "--threads", str(threads), *layout]
        command = _module("usual", "--device", device, *options)
        setting = f"{_in_words(processes, threads)}{', channels last' if layout else ''}"
        with ExitStack() as stack:
            servers = [stack.enter_context(launch(command, _variables(threads))) for _ in range(processes)]
            results[setting] = measure([server.port for server in servers])
    return results


def on_batching_servers[Result](device: str, measure: Callable[[list[int]], Result]) -> dict[str, Result]:
    """Measure LitServe at each setting, and return the results by setting."""
    _install()
    results = {}
    graph = _FOLDER / "resnet50.onnx"
    if not graph.exists():
        run(_module("network", str(graph)), {})
    for workers, threads in _splits():
        for batch in sorted({2, max(2, CLIENTS // workers)}):
            options = ["--workers", str(workers), "--threads", str(threads), "--batch", str(batch)]
            with launch(
                _module("batched", str(graph), "--device", device, *options), _variables(1)
            ) as server:
                results[f"{_in_words(workers, threads)}, batches of up to {batch}"] = measure([server.port])
    return results


def _splits() -> list[tuple[int, int]]:
    """Return pairs of processes and threads: one process with all the cores, and a process for each core."""
    cores = usable_cores()
    return [(processes, cores // processes) for processes in sorted({1, min(cores, CLIENTS)})]


def _in_words(processes: int, threads: int) -> str:
    return f"{processes} process{'es' * (processes > 1)} of {threads} thread{'s' * (threads > 1)}"


def _module(name: str, *arguments: str) -> list[str]:
    return [sys.executable, "-m", f"benchmarks.peers.{name}", *arguments]


def _variables(threads: int) -> dict[str, str]:
    return {"PYTHONPATH": str(_FOLDER), "OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}


def _install() -> None:
    stamp = _FOLDER / _REQUIREMENTS.name
    wanted = _REQUIREMENTS.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        options = ["--upgrade", "--no-deps", "--target", str(_FOLDER), "--requirement", str(_REQUIREMENTS)]
        run([sys.executable, "-m", "pip", "install", *options], {})
        stamp.write_text(wanted)
