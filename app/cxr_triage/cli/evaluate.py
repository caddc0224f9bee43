"""The `evaluate` and `calibrate` commands. They import what they need when they run."""

import math
from pathlib import Path
from typing import Annotated

import typer

from cxr_triage.cli.options import file_errors

Data = Annotated[Path, typer.Argument(help="A folder for each class, or a CSV file with path and label.")]
Model = Annotated[str | None, typer.Option(help="A bundle's name or folder, else the default model.")]
Collections = Annotated[list[str] | None, typer.Option("--collection", help="Only this one. Repeatable.")]

_REPORTS = Path("runs", "evaluation")


def evaluate(
    data: Data,
    model: Model = None,
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", help="train, val, test or all. Repeatable.", show_default="test"),
    ] = None,
    collections: Collections = None,
    refuse: Annotated[
        Path | None,
        typer.Option(help="Images that are no chest films, listed like DATA and labelled by kind."),
    ] = None,
    copies: Annotated[int, typer.Option(min=0, help="Films to try as negatives and turned round too.")] = 100,
    out: Annotated[Path, typer.Option(file_okay=False, help="For the figures and the report.")] = _REPORTS,
    record: Annotated[
        bool, typer.Option("--record", help="Put the figures in the manifest and card.")
    ] = False,
) -> None:
    """Score a model on labelled films, through the serving pipeline, and write a report."""
    from cxr_triage.settings import Settings
    from cxr_triage.validation import card
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.evaluation.choices import ALL, choose_bundle, choose_films
    from cxr_triage.validation.evaluation.run import FIGURES, REPORT, evaluate_bundle
    from cxr_triage.validation.evaluation.tables import METHOD, print_table, tables_of

    settings, listed, splits = Settings.load(), read_catalog(data), splits or ["test"]
    bundle = choose_bundle(model, settings)
    films, words = choose_films(listed, data, splits=splits, collections=collections or ())
    images = read_catalog(refuse, make_splits=False) if refuse else []
    if refuse and images[0].split:
        images, _ = choose_films(images, refuse, splits=splits)
    with file_errors():
        summary = evaluate_bundle(
            bundle, films, out, data=words, to_refuse=images, copies=copies, device=settings.device
        )
        if record:
            card.record(bundle, summary)
    typer.echo(f"{summary.model} {summary.version} on {words}\n{METHOD}\n")
    for table in tables_of(summary):
        print_table(table)
    if len(films) < len(listed) and not collections:
        typer.echo(f"These are {len(films)} of the {len(listed)} films. --split {ALL} takes every one.")
    typer.echo(f"Wrote {out / FIGURES} and {out / REPORT}, which have every interval.")
    if record:
        typer.echo(f"Recorded the figures in {bundle.folder}.")


def calibrate(
    data: Data,
    out: Annotated[Path, typer.Option(file_okay=False, help="A new folder for the new bundle.")],
    model: Model = None,
    splits: Annotated[
        list[str] | None,
        typer.Option(
            "--split", help="train, val, test or all. Repeatable.", show_default="val if DATA has splits"
        ),
    ] = None,
    collections: Collections = None,
    without: Annotated[list[str] | None, typer.Option(help="Leave this collection out. Repeatable.")] = None,
    offsets: Annotated[
        list[str] | None,
        typer.Option("--offset", metavar="LABEL=NUMBER", help="Add to a label's fitted logit. Repeatable."),
    ] = None,
    version: Annotated[str | None, typer.Option(help="Else the old one with a mark of the fit.")] = None,
) -> None:
    """Show how a model does on your labelled films, and write a bundle that is calibrated to them."""
    from cxr_triage.settings import PREFIX, Settings
    from cxr_triage.validation.calibration.run import calibrate_bundle
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.evaluation import tables
    from cxr_triage.validation.evaluation.choices import ALL, choose_bundle, choose_films

    added = dict(map(_offset, offsets or ()))
    settings, listed = Settings.load(), read_catalog(data, make_splits=False)
    base, splits = choose_bundle(model, settings), splits or ["val" if listed[0].split else ALL]
    films, words = choose_films(
        listed, data, splits=splits, collections=collections or (), without=without or ()
    )
    with file_errors():
        result = calibrate_bundle(
            base, films, out, data=words, offsets=added, version=version, device=settings.device
        )
    old, new = base.manifest, result.bundle.manifest
    typer.echo(f"{old.name} {old.version} on {words}\n{tables.METHOD}\n")
    columns = {"Before": result.before, "After, cross-validated": result.after.figures}
    tables.print_table(tables.figure_table(f"{len(films)} films", columns))
    tables.print_table(tables.confusion_table(result.after))
    tables.print_table(tables.change_table(old, new))
    for note in result.notes:
        typer.echo(note)
    typer.echo(f"Wrote {new.name} {new.version}. To serve it, set {PREFIX}MODELS_DIR={out}")


def _offset(text: str) -> tuple[str, float]:
    from cxr_triage.validation.catalog.labels import normalise

    label, _, number = text.rpartition("=")
    try:
        offset = float(number)
    except ValueError:
        offset = math.nan
    if not label or not math.isfinite(offset):
        raise typer.BadParameter(f"{text} is not like covid=-0.5", param_hint="--offset")
    return normalise(label), offset
