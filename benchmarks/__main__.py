"""python -m benchmarks [SECTIONS]"""

import signal
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import agreement, overload, soak, targets, ways
from benchmarks.bench import Bench
from benchmarks.report import FINDINGS, print_table
from cxr_triage.settings import Device


class Section(StrEnum):
    TARGETS = "targets"
    WAYS = "ways"
    OVERLOAD = "overload"
    SOAK = "soak"
    AGREEMENT = "agreement"


_folder = partial(typer.Option, exists=True, file_okay=False, resolve_path=True)

_TABLES = {
    Section.TARGETS: ("Against the peers", targets.HEADING, targets.measure),
    Section.WAYS: ("Ways in", ways.HEADING, ways.measure),
    Section.OVERLOAD: ("Overload", FINDINGS, overload.measure),
    Section.SOAK: ("Soak", FINDINGS, soak.measure),
    Section.AGREEMENT: ("Other processors", FINDINGS, agreement.measure),
}


def main(
    sections: Annotated[list[Section] | None, typer.Argument(show_default="all but agreement")] = None,
    films: Annotated[Path | None, _folder(help="Your own chest films.")] = None,
    models: Annotated[Path | None, _folder(help="Bundles that replace the shipped ones.")] = None,
    device: Annotated[Device, typer.Option(help="For the service and its peers.")] = "auto",
    scale: Annotated[float, typer.Option(min=0.01, help="Multiplies every duration and count.")] = 1,
) -> None:
    """Run the service and its peers in turn, and print Markdown. Exits with 1 if any target was missed."""
    bench, met = Bench(films=films, models=models, device=device, scale=scale), True
    for section in sections or [section for section in Section if section is not Section.AGREEMENT]:
        title, heading, measure = _TABLES[section]
        print(f"### {title}\n\n{bench.conditions}\n")
        met &= print_table(heading, measure(bench))
    raise typer.Exit(not met)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server is left running.
    typer.run(main)
