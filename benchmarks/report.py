"""Results as Markdown."""

import platform
from collections.abc import Iterator, Sequence
from pathlib import Path

from cxr_triage.cores import usable_cores

Row = Sequence[str]
Rows = Iterator[Row]

FINDINGS = ("Check", "Result", "Verdict")
MET, MISSED = "met", "**missed**"


def print_table(heading: Row, rows: Rows) -> bool:
    """Each row appears as soon as it has been measured. Says whether no target was missed."""
    print("|", " | ".join(heading), "|\n|" + " --- |" * len(heading))
    met = True
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
        met &= MISSED not in row
    print()
    return met


def finding(check: str, result: str, met: bool) -> Row:
    return check, result, verdict(met)


def verdict(met: bool) -> str:
    return MET if met else MISSED


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f} ms" if seconds >= 0.01 else f"{seconds * 1000:.1f} ms"


def films_a_second(rate: float) -> str:
    return f"{rate:,.0f} films/s" if rate >= 100 else f"{rate:.1f} films/s"


def machine() -> str:
    details = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = (line.partition(": ")[2] for line in details if line.startswith("model name"))
    processor, cores = next(names, platform.machine()), usable_cores()
    return f"{processor}, {cores} core{'s' * (cores > 1)}, Python {platform.python_version()}"
