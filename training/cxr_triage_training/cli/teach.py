"""The `teach` command."""

from dataclasses import replace
from typing import Annotated

from typer import Option, echo

from cxr_triage.cli import catalog as listing
from cxr_triage_training.cli.options import BundleFolder, Catalog, training_command


@training_command
def teach(
    catalog: Catalog,
    bundle: BundleFolder,
    *,
    finding: Annotated[
        str | None, Option(help="Teach this one finding from its column or label, against films without it.")
    ] = None,
    version: listing.Version = None,
    overwrite: listing.Overwrite = False,
    columns: listing.Columns = None,
    labels: listing.Labels = None,
    films: listing.Films = None,
    encoding: listing.Encoding = "utf-8",
    sheet: listing.Sheet = None,
) -> None:
    """Teach a new finding from about ten films with it and ten without, on the default model's encoder."""
    from cxr_triage.settings import PREFIX, Settings
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.catalog.labels import finding_of, normalise
    from cxr_triage.validation.catalog.selection import training_films
    from cxr_triage.validation.choices import choose_bundle

    name = finding_of(normalise(finding or ""))
    options = listing.sheet_options(columns, labels, films, encoding, sheet)
    records = read_catalog(
        catalog, make_splits=False, options=replace(options, findings=[name] if name else [])
    )
    if name:
        known = [record for record in records if record.shows(name) is not None]
        records = [replace(record, label=name if record.shows(name) else f"not_{name}") for record in known]
    records = training_films(records)
    from cxr_triage_training.recipes.fewshot import probe  # PyTorch loads only once the list is sound.

    base = choose_bundle(None, Settings.load())
    written, notes = probe.teach(base, records, bundle, version=version, overwrite=overwrite)
    for note in notes:
        echo(note)
    echo(f"To serve it, set {PREFIX}MODELS_DIR={bundle}. Its classes are model={written.manifest.name}.")
