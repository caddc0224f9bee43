"""The same answers on x86 without VNNI, and on a GPU if there is one, as on this machine's CPU."""

import json
import platform
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.report import Row, Rows, check
from benchmarks.servers import CXR_TRIAGE, run
from cxr_triage.settings import PREFIX

_HASWELL = ["qemu-x86_64", "-cpu", "Haswell"]
"""This processor has AVX2 without VNNI, where the quickest int8 kernel can saturate."""
_FILMS = 2

type Answers = list[dict[str, Any]]


def measure(bench: Bench) -> Rows:
    """Yield a row for each bundle on each other processor."""
    others: dict[str, tuple[list[str], str, float]] = {}
    if platform.machine() == "x86_64" and shutil.which(_HASWELL[0]):
        others["int8 on an emulated Haswell"] = _HASWELL, "cpu", 0.01
    if bench.device == "cuda":
        others["half precision on the GPU"] = [], "cuda", 0.1
    if not others:
        raise SystemExit("This needs a GPU, or x86 with qemu-x86_64 (Debian: qemu-user).")

    def predict(prefix: list[str], device: str, model: str) -> Answers:
        command = [*prefix, *CXR_TRIAGE, "predict", "--format", "json", "--model", model, str(folder)]
        return list(json.loads(run(command, bench.variables | {f"{PREFIX}DEVICE": device})))

    with tempfile.TemporaryDirectory() as work:
        folder = bench.films.save(Path(work, "films"), bench.count(_FILMS))
        for model in bench.bundles:
            here = predict([], "cpu", model)
            for name, (prefix, device, within) in others.items():
                yield _compare(f"`{model}`, {name}", here, predict(prefix, device, model), within=within)


def _compare(name: str, here: Answers, there: Answers, *, within: float) -> Row:
    """Heatmaps show a fault that saturated probabilities would hide."""
    pairs = list(zip(here, there, strict=True))
    same = all(a[field] == b[field] for a, b in pairs for field in ("label", "priority"))
    gap = max(np.abs(np.subtract(_probabilities(a), _probabilities(b))).max() for a, b in pairs)
    heat = max(np.abs(np.subtract(a["heatmap"], b["heatmap"])).max() for a, b in pairs)
    verdicts = f"{'same' if same else 'other'} labels and priorities"
    result = f"{verdicts}; probabilities {gap:.4f} apart, heatmaps {heat:.4f}"
    return check(f"{name}, within {within}", result, same and float(max(gap, heat)) <= within)


def _probabilities(answer: dict[str, Any]) -> list[float]:
    return [*answer["probabilities"].values(), *(finding["probability"] for finding in answer["findings"])]
