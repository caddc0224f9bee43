"""The `calibrate` and `calibration-curve` commands. They import what they need when they run."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cxr_triage.cli import catalog
from cxr_triage.errors import SetupError, file_errors

if TYPE_CHECKING:
    from cxr_triage.inference.bundle import Bundle
    from cxr_triage.validation.scoring import ScoredFilm

Sensitivity = Annotated[
    float, typer.Option(min=0.5, max=0.999, help="The share of each finding's films to raise above routine.")
]
MaxFlagged = Annotated[
    float, typer.Option(min=0, max=1, help="The most of the normal films to flag for a gain in sensitivity.")
]
_SIZES = (50, 100, 200, 400)


def calibrate(
    data: Annotated[Path | None, typer.Argument(help=catalog.DATA_HELP)] = None,
    *,
    out: Annotated[Path, typer.Option(file_okay=False, help="A new folder for the new bundle.")],
    from_verdicts: Annotated[
        bool, typer.Option("--from-verdicts", help="Use the readers' verdicts in the worklist, not DATA.")
    ] = False,
    model: catalog.Model = None,
    sensitivity: Sensitivity = 0.95,
    max_flagged: MaxFlagged = 0.5,
    splits: Annotated[
        list[str] | None,
        typer.Option("--split", help=catalog.SPLIT_HELP, show_default="val if DATA has splits"),
    ] = None,
    collections: catalog.Collections = None,
    only: catalog.Only = None,
    without: catalog.Without = None,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also use the films that the model has learned from.")
    ] = False,
    offsets: Annotated[
        list[str] | None,
        typer.Option("--offset", metavar="LABEL=NUMBER", help="Add to a label's fitted logit. Repeatable."),
    ] = None,
    version: catalog.Version = None,
    overwrite: catalog.Overwrite = False,
    columns: catalog.Columns = None,
    labels: catalog.Labels = None,
    films: catalog.Films = None,
    encoding: catalog.Encoding = "utf-8",
    sheet: catalog.Sheet = None,
) -> None:
    """Tune a model to your labelled films. Exits with 1, and writes nothing, unless that makes it better."""
    from cxr_triage.settings import PREFIX, Settings
    from cxr_triage.validation.calibration import run
    from cxr_triage.validation.calibration.search import Aims, search
    from cxr_triage.validation.calibration.tables import tables_of
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.choices import ALL, check_labels, choose_bundle, choose_films
    from cxr_triage.validation.publishing import check_destination
    from cxr_triage.validation.reporting.tables import print_table
    from cxr_triage.validation.scoring import Scorer

    if (data is not None) == from_verdicts:
        raise typer.BadParameter("give either labelled films or --from-verdicts", param_hint="DATA")
    if from_verdicts and (splits or collections or columns or labels or films or sheet):
        message = "verdicts come from no list. Only --only and --without choose among them, by station"
        raise typer.BadParameter(message, param_hint="--from-verdicts")
    aims = Aims(sensitivity, max_flagged, dict(map(_offset, offsets or ())))
    settings = Settings.load()
    base = choose_bundle(model, settings)
    manifest = base.manifest
    run.check_offsets(manifest, aims)
    with file_errors():
        check_destination(out, manifest.name, version, overwrite=overwrite)
    if data is None:
        scored = _verdicts(base)
        records, words = choose_films(
            [film.record for film in scored],
            "the readers' verdicts",
            splits=(),
            only=only or (),
            without=without or (),
        )
        chosen = set(records)
        scored = [film for film in scored if film.record in chosen]
    else:
        options = catalog.sheet_options(columns, labels, films, encoding, sheet, bundles=[base])
        listed = read_catalog(data, make_splits=False, options=options)
        records, words = choose_films(
            listed,
            data,
            splits=splits or ["val" if listed[0].split else ALL],
            collections=collections or (),
            only=only or (),
            without=without or (),
        )
        check_labels(records, [manifest])
        scored = Scorer(base, device=settings.device).score(records)
    scored, left_out = run.usable_films(base, scored, include_seen=include_seen)
    typer.echo(
        "\n".join([f"{manifest.name} {manifest.version} on {len(scored)} films of {words}", *left_out, ""])
    )

    outcome = search(base, scored, aims)
    for table in tables_of(outcome, base, sensitivity=sensitivity, classes=not from_verdicts):
        print_table(table)
    for note in [*outcome.notes, *run.precision_note(outcome, manifest, sensitivity)]:
        typer.echo(note)
    if outcome.bundle is None:
        typer.echo(
            f"No bundle was written, since none was shown to be better. Keep {manifest.name} as it is."
        )
        raise typer.Exit(1)
    with file_errors():
        new = run.write_calibrated(
            base, outcome, out, data=words, aims=aims, version=version, overwrite=overwrite
        )
    typer.echo(f"Wrote {new.manifest.name} {new.manifest.version}. To serve it, set {PREFIX}MODELS_DIR={out}")


def calibration_curve(
    data: catalog.Data,
    model: catalog.Model = None,
    sizes: Annotated[
        list[int] | None,
        typer.Option(
            "--size",
            min=30,
            help="Films to calibrate on. Repeatable.",
            show_default=", ".join(map(str, _SIZES)),
        ),
    ] = None,
    draws: Annotated[int, typer.Option(min=1, help="Random draws of each size.")] = 20,
    sensitivity: Sensitivity = 0.95,
    max_flagged: MaxFlagged = 0.5,
    only: catalog.Only = None,
    without: catalog.Without = None,
    columns: catalog.Columns = None,
    labels: catalog.Labels = None,
    films: catalog.Films = None,
    encoding: catalog.Encoding = "utf-8",
    sheet: catalog.Sheet = None,
) -> None:
    """Show how calibration does on a site's other films, against the number that it is given."""
    from cxr_triage.settings import Settings
    from cxr_triage.validation.calibration import curve, run
    from cxr_triage.validation.calibration.search import Aims
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.choices import check_labels, choose_bundle, choose_films
    from cxr_triage.validation.reporting.tables import print_table
    from cxr_triage.validation.scoring import Scorer

    settings = Settings.load()
    base = choose_bundle(model, settings)
    options = catalog.sheet_options(columns, labels, films, encoding, sheet, bundles=[base])
    listed = read_catalog(data, make_splits=False, options=options)
    records, words = choose_films(listed, data, splits=(), only=only or (), without=without or ())
    check_labels(records, [base.manifest])
    scored, left_out = run.usable_films(
        base, Scorer(base, device=settings.device).score(records), include_seen=False
    )
    typer.echo("\n".join([f"{base.manifest.name} {base.manifest.version} on {words}", *left_out, ""]))
    pool = [film for film in scored if film.record.split != "test"]
    held_out = [film for film in scored if film.record.split == "test"]
    sizes = sizes or [size for size in _SIZES if size < len(pool)] or [_SIZES[0]]
    trials = curve.calibration_curve(
        base, pool, held_out, sizes=sizes, draws=draws, aims=Aims(sensitivity, max_flagged)
    )
    print_table(curve.curve_table(trials))


def _verdicts(base: Bundle) -> list[ScoredFilm]:
    from cxr_triage.validation.calibration.run import films_of_verdicts
    from cxr_triage.validation.monitoring.monitor import open_record
    from cxr_triage.validation.monitoring.verdicts import load_verdicts

    with open_record() as engine:
        verdicts = load_verdicts(engine, base)
    if not verdicts:
        cause = f"No study that the encoder of {base.manifest.name} assessed has a reader's verdict yet"
        raise SetupError("no_films", f"{cause}. Readers give one by agreeing, or by saying what was there.")
    return films_of_verdicts(verdicts, base)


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
