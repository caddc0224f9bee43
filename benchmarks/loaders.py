"""The training data loaders with no network behind them, on all cores, as they run beside a GPU."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.bench import Bench
from cxr_triage.cores import usable_cores
from cxr_triage.inference.manifest import COVID
from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.data.augmentations import ssl_view
from cxr_triage_training.data.sampling import EpochDataset, Example
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.export.findings import KNOWN_FINDINGS
from cxr_triage_training.recipes.triage.config import AugmentationConfig
from cxr_triage_training.recipes.triage.examples import Examples

_SIZE = 224
_BATCH = 32


def time_loaders(bench: Bench) -> Iterator[tuple[str, float, int]]:
    """Yield each step's name, its seconds, and its number of films."""
    count = bench.count(2000)
    draws = bench.count(4000)
    with tempfile.TemporaryDirectory() as work:
        paths = list(bench.films.save(Path(work, "films"), count).iterdir())
        start = time.perf_counter()
        films = load_films(paths, _SIZE)
        yield f"Training: reading {count:,} small PNG, once a run", time.perf_counter() - start, count
        records = _with_masks(paths[:64], Path(work, "mask.png"))
        examples = Examples(records, [replace(records[0], label="lateral")], AugmentationConfig())

    def two_views(index: int, rng: np.random.Generator) -> object:
        return [ssl_view(films[index], rng, SslConfig.view_size) for _ in range(2)]

    def triage_pair(index: int, rng: np.random.Generator) -> object:
        return examples.draw(index, rng, _SIZE)

    yield f"Training: {draws:,} self-supervised pairs of views", _time(two_views, count, draws), draws
    yield (
        f"Training: {draws:,} pairs of triage examples with masks",
        _time(triage_pair, len(records), draws),
        draws,
    )


def _with_masks(paths: list[Path], file: Path) -> list[Record]:
    """Label the films. Two ellipses stand in for lungs and lesions, since every mask costs the same."""
    mask = np.zeros((_SIZE, _SIZE), np.uint8)
    for column in (70, 154):
        cv2.ellipse(mask, (column, 110), (32, 70), 0, 0, 360, 255, cv2.FILLED)
    cv2.imwrite(str(file), mask)
    return [
        Record(
            path,
            COVID,
            "train",
            lungs=file,
            lesions=file,
            findings=dict.fromkeys(KNOWN_FINDINGS, number % 2 == 0),
        )
        for number, path in enumerate(paths)
    ]


def _time(example: Example, films: int, count: int) -> float:
    draws = EpochDataset(example, films=films, count=count, seed=(0, 0))
    start = time.perf_counter()
    for _ in draws.loader(_BATCH, workers=min(16, usable_cores())):
        pass
    return time.perf_counter() - start
