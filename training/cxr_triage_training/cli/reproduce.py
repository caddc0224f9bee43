"""`cxr-triage reproduce`: one command an experiment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer, echo

from cxr_triage.errors import SetupError
from cxr_triage_training.cli.bundles import default_bundle
from cxr_triage_training.cli.options import Catalog, Only, RunFolder, read_training_films, training_command
from cxr_triage_training.engine.config import FineTuneConfig
from cxr_triage_training.experiments.presets import GENERATIVE_FSL, SSL_TRANSFER, Preset

if TYPE_CHECKING:
    from cxr_triage.validation.catalog import Record

Runs = Annotated[Path, Argument(file_okay=False, help="The folder for its runs. Finished ones are skipped.")]
Foreign = Annotated[Path, Option(exists=True, help="A catalog of another hospital's films without COVID.")]
Report = Annotated[
    Path | None, Option(file_okay=False, help="The folder for results.md.", show_default="that of the runs")
]

reproduce = Typer(help="Run a comparison and write its tables and figures.", no_args_is_help=True)


@reproduce.command()
@training_command
def ssl_transfer(
    catalog: Catalog,
    runs: Runs,
    *,
    only: Only = None,
    foreign: Foreign,
    foreign_only: Only = None,
    chexnet: Annotated[Path | None, Option(exists=True, dir_okay=False, help="CheXNet's weights.")] = None,
    skip: Annotated[
        list[str] | None, Option(help="Leave out a backbone, such as ResNet101. Repeatable.")
    ] = None,
    preset: Preset = Preset.REDUCED,
    report: Report = None,
) -> None:
    """Li et al.: nine methods at four shares of the labels, and six backbones. It takes hours."""
    films, plan = _read(catalog, only), SSL_TRANSFER[preset].without(skip or [])
    others = _read_foreign(foreign, foreign_only, films)
    from cxr_triage_training.experiments.ssl_transfer import compare_ssl_transfer

    results = compare_ssl_transfer(runs, films, others, plan, chexnet=chexnet, announce=_say)
    _publish(report or runs, {"ssl-transfer": results})


@reproduce.command()
@training_command
def ssl_recipe(
    catalog: Catalog,
    run: RunFolder,
    *,
    start: Annotated[Path, Option(exists=True, help="A finished `train ssl` run.")],
    only: Only = None,
    foreign: Foreign,
    foreign_only: Only = None,
    report: Report = None,
    config: FineTuneConfig,
) -> None:
    """Li et al.'s own method alone: fine-tune a self-supervised encoder, and score it as they do."""
    films = _read(catalog, only)
    others = _read_foreign(foreign, foreign_only, films)
    from cxr_triage_training.engine.runs import InitialWeights
    from cxr_triage_training.experiments.ssl_transfer import run_recipe

    _publish(report or run, {"ssl-recipe": run_recipe(run, films, others, InitialWeights.of(start), config)})


@reproduce.command()
@training_command
def generative_fsl(
    catalog: Catalog,
    runs: Runs,
    *,
    unlabelled: Annotated[Path, Option(exists=True, help="A catalog of films for the autoencoder.")],
    unlabelled_only: Only = None,
    foreign: Foreign,
    foreign_only: Only = None,
    preset: Preset = Preset.REDUCED,
    report: Report = None,
) -> None:
    """Kadam and Vaidya: all shots, 84, 20 and 10, against Deep-COVID."""
    films, source = _read(catalog, None), read_training_films(unlabelled, unlabelled_only)
    others = _read_foreign(foreign, foreign_only, films)
    from cxr_triage_training.experiments.generative_fsl import compare_generative_fsl

    results = compare_generative_fsl(runs, films, source, others, GENERATIVE_FSL[preset], announce=_say)
    _publish(report or runs, {"generative-fsl": results})


@reproduce.command()
@training_command
def new_disease(
    catalog: Catalog,
    *,
    disease: Annotated[str, Option(help="The collection, site or label of the films with the disease.")],
    autoencoder: Annotated[Path, Option(exists=True, help="A finished `train autoencoder` run.")],
    shots: Annotated[int, Option(min=1, help="Films of each class.")] = 10,
    draws: Annotated[int, Option(min=2)] = 10,
    report: Annotated[Path, Option(file_okay=False, help="The folder for results.md.")],
) -> None:
    """One disease against all other films from a few shots: as `teach` does it, and on the autoencoder."""
    films, base = _read(catalog, None), default_bundle()
    from cxr_triage_training.experiments.new_disease import compare_encoders

    results = compare_encoders(films, disease, base, autoencoder, shots=shots, draws=draws, announce=_say)
    _publish(report, {"new-disease": results})


@reproduce.command()
@training_command
def report(folder: Annotated[Path, Argument(exists=True, file_okay=False)]) -> None:
    """Write results.md and its figures again, from the results.json in a folder."""
    _publish(folder, {})


def _read(catalog: Path, only: list[str] | None) -> "list[Record]":
    from cxr_triage.validation.catalog import read_catalog, select

    films = read_catalog(catalog)
    return select(films, only=only or [])


def _read_foreign(catalog: Path, only: list[str] | None, own: "list[Record]") -> "list[Record]":
    from cxr_triage.inference.manifest import COVID

    films, seen = _read(catalog, only), {film.path.resolve() for film in own}
    if any(film.label == COVID or film.path.resolve() in seen for film in films):
        message = "No foreign film may show COVID or be among the others. Narrow --only or --foreign-only."
        raise SetupError("bad_option", message)
    return films


def _say(text: str) -> None:
    from cxr_triage_training.engine.trainer import is_first_process

    if is_first_process():
        echo(text)


def _publish(folder: Path, results: dict[str, Any]) -> None:
    from cxr_triage_training.engine.trainer import is_first_process
    from cxr_triage_training.experiments.report import publish

    if is_first_process():
        echo(f"The tables and figures are in {publish(folder, results)}.")
