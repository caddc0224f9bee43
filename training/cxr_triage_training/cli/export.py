"""The `export` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, echo

from cxr_triage.cli.catalog import Overwrite, Version
from cxr_triage_training.cli.options import BundleFolder, Catalog, training_command


@training_command
def export(
    catalog: Catalog,
    run: Annotated[Path, Argument(exists=True, file_okay=False, help="A finished run of a classifier.")],
    bundle: BundleFolder,
    *,
    version: Version = None,
    overwrite: Overwrite = False,
    description: Annotated[str | None, Option(help="One sentence, for /v1/models and the card.")] = None,
    frontal_from: Annotated[
        float,
        Option(min=0, max=1, help="The gate refuses a picture that is less likely a frontal chest film."),
    ] = 0.9,
    samples: Annotated[
        int, Option(min=2, help="Films that set the int8 ranges, and as many to check.")
    ] = 256,
) -> None:
    """Write a run as a bundle and check it against PyTorch. Triage is fitted on the val split."""
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage_training.export.release import release

    films = read_catalog(catalog)
    written, notes = release(
        run,
        bundle,
        films,
        version=version,
        description=description,
        frontal_from=frontal_from,
        samples=samples,
        overwrite=overwrite,
    )
    for note in notes:
        echo(note)
    int8: Any = written.manifest.figures["int8"]
    echo(f"It gives PyTorch's label to {int8['same_label']:.1%} of {int8['films']} films.")
    echo(f"To serve it, set CXR_TRIAGE_MODELS_DIR={bundle} and ask for model={written.manifest.name}.")
