"""The arguments and options that the commands share which read labelled films."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cxr_triage.inference.bundle import Bundle
    from cxr_triage.validation.catalog import SheetOptions

DATA_HELP = "A folder for each class, or a list of films as CSV or .xlsx."
SPLIT_HELP = "train, val, test or all. Repeatable."
_PANEL = "Your own list of films"

Data = Annotated[Path, typer.Argument(help=DATA_HELP)]
Model = Annotated[str | None, typer.Option(help="A bundle's name or folder, else the default model.")]
Collections = Annotated[list[str] | None, typer.Option("--collection", help="Only this one. Repeatable.")]
Only = Annotated[list[str] | None, typer.Option(help="Use just this collection, site or label. Repeatable.")]
Without = Annotated[
    list[str] | None, typer.Option(help="Leave out this collection, site or label. Repeatable.")
]
Version = Annotated[str | None, typer.Option(help="By default, one that ends in a digest of the model.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a bundle that is in the folder.")]

Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="NAME=HEADING",
        help="Your heading for path, accession, uid, label, group or a finding. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="WORD=MEANING",
        help="What one of your words means, as in NAD=normal or Inconclusive=skip. Repeatable.",
        rich_help_panel=_PANEL,
    ),
]
Films = Annotated[
    Path | None,
    typer.Option(
        exists=True,
        file_okay=False,
        help="The folder of the films, such as a PACS export to search by accession or UID.",
        rich_help_panel=_PANEL,
    ),
]
Encoding = Annotated[str, typer.Option(help="A CSV file's, such as cp1252.", rich_help_panel=_PANEL)]
Sheet = Annotated[str | None, typer.Option(help="The workbook's sheet to read.", rich_help_panel=_PANEL)]


def sheet_options(
    columns: Sequence[str] | None,
    labels: Sequence[str] | None,
    films: Path | None,
    encoding: str,
    sheet: str | None,
    *,
    bundles: Sequence[Bundle] = (),
) -> SheetOptions:
    """Gather the options that describe a list. The findings of `bundles` may have columns of their own."""
    from cxr_triage.validation.catalog import SheetOptions
    from cxr_triage.validation.catalog.labels import finding_of, normalise

    headings = {}
    for text in columns or ():
        name, _, heading = text.partition("=")
        if not name.strip() or not heading.strip():
            raise typer.BadParameter(f"{text} is not like label=Result", param_hint="--column")
        headings[finding_of(normalise(name))] = heading
    meanings = {}
    for text in labels or ():
        word, _, meaning = text.rpartition("=")
        if not word.strip() or not meaning.strip():
            raise typer.BadParameter(f"{text} is not like NAD=normal", param_hint="--label")
        meanings[word] = meaning
    findings = [spec.name for bundle in bundles for spec in bundle.manifest.looks_for]
    return SheetOptions(headings, meanings, findings, films, encoding, sheet)
