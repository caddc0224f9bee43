"""The subcommands and their options."""

import os
import socket
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cxr_triage.cli.calibrate import calibrate, calibration_curve
from cxr_triage.cli.evaluate import evaluate
from cxr_triage.cli.monitoring import monitoring

if TYPE_CHECKING:
    from cxr_triage.runtime.settings import ServiceSettings

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cxr-triage {metadata.version('cxr-triage')}")
        raise typer.Exit


@cli.callback()
def about(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Chest X-ray triage. Research software, not a cleared medical device."""
    from cxr_triage.runtime.settings import refuse_unknown_variables

    refuse_unknown_variables()


@cli.command()
def serve(
    host: Annotated[str, typer.Option(help="Any but a loopback address needs API keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Start the service, with its listeners and destinations. CXR_TRIAGE_* variables are its settings."""
    _keep_blas_to_one_thread()
    from cxr_triage.runtime.settings import ServiceSettings
    from cxr_triage.runtime.supervisor import supervise

    supervise(_run_server, ServiceSettings.load(), host=host, port=port)


def _run_server(settings: ServiceSettings, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Import the server only in the serving process, so that the supervisor stays small."""
    from cxr_triage.api.server import run_server

    run_server(settings, listener, on_ready)


@cli.command()
def check(
    host: Annotated[str, typer.Option(help="The --host that serve will be given.")] = "127.0.0.1",
) -> None:
    """Try the model, the database and every configured connection. Exits with 1 if any is wrong."""
    from cxr_triage.runtime.check import run_checks
    from cxr_triage.runtime.settings import ServiceSettings

    passed = True
    for result in run_checks(ServiceSettings.load(), host=host):
        typer.echo(f"{'ok' if result.passed else 'FAILED':<8}{result.part}: {result.message}")
        passed &= result.passed
    raise typer.Exit(0 if passed else 1)


@cli.command()
def predict(
    paths: Annotated[
        list[Path], typer.Argument(metavar="FILES_OR_FOLDERS", readable=False, help="DICOM, PNG or JPEG.")
    ],
    form: Annotated[
        Literal["table", "json", "csv"], typer.Option("--format", help="What to print.")
    ] = "table",
    overlays: Annotated[
        Path | None, typer.Option(file_okay=False, help="Write overlays to this folder.")
    ] = None,
    task: Annotated[
        Literal["four-class", "binary"] | None, typer.Option(help="By default, the model's own labels.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="A bundle's name, else the default model.")] = None,
    explain: Annotated[
        str | None,
        typer.Option(help="The class for the heatmap, and for the overlay instead of the findings."),
    ] = None,
) -> None:
    """Assess films without a server. Exits with 1 if any could not be assessed."""
    _keep_blas_to_one_thread()
    from cxr_triage.cli.output import print_rows
    from cxr_triage.cli.predict import PredictRun
    from cxr_triage.triage.pipeline import Task

    run = PredictRun(
        paths, overlays=overlays, task=Task(task) if task else None, model=model, explain=explain
    )
    print_rows(run, form=form)
    raise typer.Exit(1 if run.failures else 0)


cli.command()(evaluate)
cli.command()(calibrate)
cli.command()(calibration_curve)
cli.command()(monitoring)
for entry_point in metadata.entry_points(group="cxr_triage.commands"):
    cli.add_typer(entry_point.load())


def _keep_blas_to_one_thread() -> None:
    """Call this before NumPy loads. Films run in parallel, and OpenBLAS sizes its pool by the host."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
