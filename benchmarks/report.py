"""Results as Markdown tables."""

import platform
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_triage.cores import usable_cores

type Row = Sequence[str]
type Rows = Iterator[Row]

CHECKS = ("Check", "Result", "Verdict")
"""The heading of a table whose rows come from `check`."""

MET = "met"
MISSED = "**missed**"


def print_table(heading: Row, rows: Rows) -> bool:
    """Print each row as soon as it has been measured. Return whether no target was missed."""
    print("|", " | ".join(heading), "|\n|" + " --- |" * len(heading))
    met = True
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
        met &= MISSED not in row
    print()
    return met


def check(target: str, result: str, met: bool) -> Row:
    """Return the row that says what was expected, what was found, and whether that is good enough."""
    return target, result, verdict(met)


def verdict(met: bool) -> str:
    """Return the word for a target that was met or missed."""
    return MET if met else MISSED


def milliseconds(seconds: float) -> str:
    """Write a duration."""
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"


def median_and_longest(durations: Sequence[float]) -> str:
    """Sum up durations that are in seconds."""
    if not durations:
        return "none"
    return f"median {milliseconds(statistics.median(durations))}, at most {milliseconds(max(durations))}"


def films_a_second(rate: float) -> str:
    """Write a rate."""
    return f"{rate:,.0f} films/s" if rate >= 100 else f"{rate:.1f} films/s"


def machine() -> str:
    """Name the processor, the number of its cores that may be used, and Python's version."""
    details = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = (line.partition(": ")[2] for line in details if line.startswith("model name"))
    processor = next(names, platform.machine())
    cores = usable_cores()
    return f"{processor}, {cores} core{'s' * (cores > 1)}, Python {platform.python_version()}"
