"""The command `python -m benchmarks [TABLES]`, which prints the tables of docs/performance.md."""

import signal
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import agreement, monitoring, outages, overload, protocols, soak, targets, ways
from benchmarks.bench import Bench
from benchmarks.report import CHECKS, print_table
from cxr_triage.settings import Device


class Table(StrEnum):
    """The tables, each of which can be run alone."""

    TARGETS = "targets"
    WAYS = "ways"
    PROTOCOLS = "protocols"
    OUTAGES = "outages"
    OVERLOAD = "overload"
    SOAK = "soak"
    MONITORING = "monitoring"
    AGREEMENT = "agreement"


_folder = partial(typer.Option, exists=True, file_okay=False, resolve_path=True)

_TABLES = {
    Table.TARGETS: ("Against the peers", targets.HEADING, targets.measure),
    Table.WAYS: ("Ways in", ways.HEADING, ways.measure),
    Table.PROTOCOLS: ("C-STORE and HL7", CHECKS, protocols.measure),
    Table.OUTAGES: ("Kills and outages", CHECKS, outages.measure),
    Table.OVERLOAD: ("Overload", CHECKS, overload.measure),
    Table.SOAK: ("Soak", CHECKS, soak.measure),
    Table.MONITORING: ("Monitoring", CHECKS, monitoring.measure),
    Table.AGREEMENT: ("Other processors", CHECKS, agreement.measure),
}
_ON_REQUEST = (Table.AGREEMENT,)


def main(
    tables: Annotated[list[Table] | None, typer.Argument(show_default="all but agreement")] = None,
    films: Annotated[Path | None, _folder(help="Your own chest films.")] = None,
    models: Annotated[Path | None, _folder(help="Bundles that replace the shipped ones.")] = None,
    device: Annotated[Device, typer.Option(help="For the service and its peers.")] = "auto",
    scale: Annotated[float, typer.Option(min=0.01, help="Multiplies every duration and count.")] = 1,
) -> None:
    """Run the service and its peers in turn, and print Markdown. Exit with 1 if any target is missed."""
    bench = Bench(films=films, models=models, device=device, scale=scale)
    print(f"{bench.conditions}\n")
    met = True
    for table in tables or [table for table in Table if table not in _ON_REQUEST]:
        title, heading, measure = _TABLES[table]
        print(f"### {title}\n")
        met &= print_table(heading, measure(bench))
    raise typer.Exit(not met)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no server is left running.
    typer.run(main)
