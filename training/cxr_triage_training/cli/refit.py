"""The `refit` command."""

from typer import echo

from cxr_triage.cli.catalog import Model, Overwrite, Version, Without
from cxr_triage_training.cli.options import BundleFolder, Catalog, training_command
from cxr_triage_training.recipes.triage.config import RefitConfig


@training_command
def refit(
    catalog: Catalog,
    bundle: BundleFolder,
    *,
    model: Model = None,
    without: Without = None,
    version: Version = None,
    overwrite: Overwrite = False,
    config: RefitConfig,
) -> None:
    """Fit new heads for a model's findings and classes. Its encoder and gate stay as they are."""
    from cxr_triage.settings import PREFIX, Settings
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage.validation.choices import choose_bundle
    from cxr_triage_training.recipes.triage import refit as recipe

    base = choose_bundle(model, Settings.load())
    records = read_catalog(catalog)
    written, notes = recipe.refit(
        base, records, bundle, config, without=without or [], version=version, overwrite=overwrite
    )
    for note in notes:
        echo(note)
    echo(f"To serve it, set {PREFIX}MODELS_DIR={bundle} and {PREFIX}DEFAULT_MODEL={written.manifest.name}.")
