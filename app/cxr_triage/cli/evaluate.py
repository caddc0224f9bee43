"""The `evaluate` command. It imports what it needs when it runs, so that the others start quickly."""

from pathlib import Path
from typing import Annotated

import typer

from cxr_triage.cli import catalog
from cxr_triage.errors import file_errors

_REPORTS = Path("runs", "evaluation")


def evaluate(
    data: catalog.Data,
    model: catalog.Model = None,
    against: Annotated[str | None, typer.Option(help="Another bundle, to compare on the same films.")] = None,
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", help=catalog.SPLIT_HELP, show_default="test if DATA has splits"),
    ] = None,
    collections: catalog.Collections = None,
    only: catalog.Only = None,
    without: catalog.Without = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also score the films that the model was fitted on.")
    ] = False,
    refuse: Annotated[
        Path | None,
        typer.Option(help="Images that are no chest films, listed like DATA and labelled by kind."),
    ] = None,
    copies: Annotated[int, typer.Option(min=0, help="Films to try as negatives and turned round too.")] = 100,
    robustness: Annotated[
        int, typer.Option(min=0, help="Films to try recompressed, cut off, mirrored and in montages too.")
    ] = 0,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="For the figures, the report and one row a film.")
    ] = _REPORTS,
    record: Annotated[
        bool, typer.Option("--record", help="Put the figures in the manifest and card.")
    ] = False,
    columns: catalog.Columns = None,
    labels: catalog.Labels = None,
    films: catalog.Films = None,
    encoding: catalog.Encoding = "utf-8",
    sheet: catalog.Sheet = None,
) -> None:
    """Score a model on labelled films, through the serving pipeline, and write a report."""
    from cxr_triage.settings import Settings
    from cxr_triage.validation import card
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.catalog.loading import with_splits
    from cxr_triage.validation.choices import ALL, choose_bundle, choose_films
    from cxr_triage.validation.evaluation import run, tables
    from cxr_triage.validation.reporting.tables import print_table

    settings = Settings.load()
    bundle = choose_bundle(model, settings)
    other = choose_bundle(against, settings) if against else None
    bundles = [bundle, other] if other else [bundle]
    options = catalog.sheet_options(columns, labels, films, encoding, sheet, bundles=bundles)
    listed = read_catalog(data, make_splits=False, options=options)
    splits = [split.casefold() for split in splits or ["test" if listed[0].split else ALL]]
    records, words = choose_films(
        listed if ALL in splits else with_splits(listed),
        data,
        splits=splits,
        collections=collections or (),
        only=only or (),
        without=without or (),
    )
    images = read_catalog(refuse, make_splits=False) if refuse else []
    if refuse and images[0].split:
        images, _ = choose_films(images, refuse, splits=splits)
    extras = run.EvaluationOptions(
        against=other,
        # Whoever asks for these splits by name wants the very films that a model was fitted on.
        include_seen=include_seen or set(splits) <= {"train", "val"},
        to_refuse=images,
        copies=copies,
        robustness=robustness,
        device=settings.device,
    )
    with file_errors():
        summary = run.evaluate_bundle(bundle, records, out, data=words, options=extras)
        if record:
            card.record(bundle, summary)
    typer.echo(f"{summary.model} {summary.version} on {tables.provenance(summary)}\n{tables.METHOD}\n")
    for table in tables.tables_of(summary):
        print_table(table)
    if len(records) < len(listed) and not (collections or only or without):
        typer.echo(f"These are {len(records)} of the {len(listed)} films. --split {ALL} takes every one.")
    typer.echo(f"Wrote {run.REPORT} and {run.FIGURES}, with every interval, and {run.PREDICTIONS} to {out}.")
    if record:
        typer.echo(f"Recorded the figures in {bundle.folder}.")
