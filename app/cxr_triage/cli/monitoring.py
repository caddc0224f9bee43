"""The `monitoring` command."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from cxr_triage.errors import file_errors


def monitoring(
    out: Annotated[Path, typer.Argument(metavar="FILE", dir_okay=False, help="Ends in .html or .csv.")],
    weeks: Annotated[int, typer.Option(min=1, max=520, help="How many weeks to cover.")] = 26,
    until: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="A day in the last week. By default, today.")
    ] = None,
    station: Annotated[str | None, typer.Option(help="Only this station.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model, by its name and version.")] = None,
) -> None:
    """Write the monitoring report, from the database that the service's settings name."""
    from pydantic import ValidationError

    from cxr_triage.validation.monitoring.monitor import Monitor, open_record
    from cxr_triage.validation.monitoring.report import as_csv, as_report
    from cxr_triage.validation.monitoring.summary import Selection

    suffix = out.suffix.lower()
    if suffix not in (".html", ".csv"):
        raise typer.BadParameter("It must end in .html or .csv.", param_hint="FILE")
    try:
        selection = Selection(
            weeks=weeks, until=until.date() if until else None, station=station, model=model
        )
    except ValidationError as error:
        first = error.errors()[0]
        raise typer.BadParameter(f"{first['msg']}.", param_hint=f"--{first['loc'][0]}") from None
    with open_record() as engine:
        monitor = Monitor(engine)
        monitor.catch_up()
        summary = monitor.summary(selection)
        text = as_csv(monitor.cells(selection)) if suffix == ".csv" else as_report(summary, selection)
    with file_errors():
        out.write_text(text, encoding="utf-8", newline="")
    typer.echo(f"Wrote {out}, which covers {summary.total.films:,} films.")
