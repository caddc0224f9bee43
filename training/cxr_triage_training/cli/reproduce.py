"""`cxr-triage reproduce` has one command for each experiment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer, echo

from cxr_triage.cli.catalog import Only
from cxr_triage.errors import SetupError
from cxr_triage_training.cli.options import Catalog, RunFolder, read_training_films, training_command
from cxr_triage_training.engine.config import FineTuneConfig
from cxr_triage_training.experiments.presets import GENERATIVE_FSL, SSL_TRANSFER, Preset

if TYPE_CHECKING:
    from cxr_triage.validation.catalog import Record

Runs = Annotated[Path, Argument(file_okay=False, help="The folder for its runs. Finished ones are skipped.")]
Foreign = Annotated[Path, Option(exists=True, help="A catalog of another hospital's films without COVID.")]
Report = Annotated[
    Path | None, Option(file_okay=False, help="The folder for results.md.", show_default="that of the runs")
]
PresetOption = Annotated[Preset, Option(help="Train as long as the paper did, or briefly enough for a CPU.")]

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
    chexnet_films: Annotated[
        Path | None, Option(exists=True, help="A catalog with findings, to pre-train CheXNet on instead.")
    ] = None,
    chexnet_only: Only = None,
    backbone: Annotated[
        list[str] | None, Option(help="Run just this backbone, and add it to the results. Repeatable.")
    ] = None,
    skip: Annotated[
        list[str] | None, Option(help="Leave out a backbone, such as ResNet101. Repeatable.")
    ] = None,
    from_scratch: Annotated[
        list[str] | None, Option(help="Start this backbone from random weights. Repeatable.")
    ] = None,
    preset: PresetOption = Preset.REDUCED,
    report: Report = None,
) -> None:
    """Run the comparison of Li et al.: nine methods at four shares of the labels, and six backbones."""
    if chexnet and chexnet_films:
        raise SetupError("bad_option", "Give CheXNet its weights or films to learn them from, not both.")
    if chexnet_only and not chexnet_films:
        raise SetupError("bad_option", "--chexnet-only chooses among the films of --chexnet-films.")
    plan = SSL_TRANSFER[preset].choose(only=backbone or [], skip=skip or [], from_scratch=from_scratch or [])
    films = _read(catalog, only)
    others = _read_foreign(foreign, foreign_only, films)
    source = read_training_films(chexnet_films, chexnet_only) if chexnet_films else chexnet
    from cxr_triage_training.experiments.report import read_results
    from cxr_triage_training.experiments.ssl_transfer import Comparison

    comparison = Comparison(runs, films, others, plan, chexnet=source, announce=_say)
    if backbone:
        results = comparison.add_backbones(lambda: read_results(report or runs).get("ssl-transfer"))
    else:
        results = comparison.run()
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
    """Run the method of Li et al. alone: fine-tune a self-supervised encoder, and score it as they do."""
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
    preset: PresetOption = Preset.REDUCED,
    report: Report = None,
) -> None:
    """Run the comparison of Kadam and Vaidya: all shots, 84, 20 and 10, against Deep-COVID."""
    films = _read(catalog, None)
    source = read_training_films(unlabelled, unlabelled_only)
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
    draws: Annotated[int, Option(min=2, help="How often the films are drawn anew.")] = 10,
    report: Annotated[Path, Option(file_okay=False, help="The folder for results.md.")],
) -> None:
    """Learn one disease from a few films, as `teach` does and on the autoencoder, and compare the two."""
    films = _read(catalog, None)
    from cxr_triage.settings import Settings
    from cxr_triage.validation.choices import choose_bundle

    base = choose_bundle(None, Settings.load())
    from cxr_triage_training.experiments.new_disease import compare_encoders

    results = compare_encoders(films, disease, base, autoencoder, shots=shots, draws=draws, announce=_say)
    _publish(report, {"new-disease": results})


@reproduce.command()
@training_command
def report(
    folder: Annotated[Path, Argument(exists=True, file_okay=False, help="It holds results.json.")],
) -> None:
    """Write results.md and its figures again, from the results.json in a folder."""
    _publish(folder, {})


def _read(catalog: Path, only: list[str] | None) -> list[Record]:
    from cxr_triage.validation.catalog import read_catalog, select

    films = read_catalog(catalog)
    return select(films, only=only or [])


def _read_foreign(catalog: Path, only: list[str] | None, own: list[Record]) -> list[Record]:
    from cxr_triage.inference.manifest import COVID

    films = _read(catalog, only)
    seen = {film.path.resolve() for film in own}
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
