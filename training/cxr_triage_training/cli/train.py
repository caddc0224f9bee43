"""`cxr-triage train` has one command for each stage."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer, echo

from cxr_triage.cli.catalog import Only, Without
from cxr_triage_training.cli.options import (
    Catalog,
    Pretrained,
    RunFolder,
    StartFrom,
    read_training_films,
    training_command,
)
from cxr_triage_training.engine.config import (
    RESNET50,
    AutoencoderConfig,
    FewShotConfig,
    FineTuneConfig,
    SslConfig,
)
from cxr_triage_training.recipes.ssl import MethodName
from cxr_triage_training.recipes.triage.config import AugmentationConfig, RobustConfig

train = Typer(help="Train one stage of a model, on the train split of a catalog.", no_args_is_help=True)

_EXPORT = "It is ready to export."


@train.command()
@training_command
def ssl(
    catalog: Catalog,
    run: RunFolder,
    *,
    method: Annotated[MethodName, Option(help="The self-supervised method.")] = MethodName.CROSS,
    start: StartFrom = RESNET50,
    pretrained: Pretrained = True,
    only: Only = None,
    without: Without = None,
    config: SslConfig,
) -> None:
    """Train an encoder without labels. The defaults are those of Li et al."""
    films = read_training_films(catalog, only, without)
    from cxr_triage_training.engine.runs import InitialWeights
    from cxr_triage_training.recipes.ssl.recipe import train_ssl

    train_ssl(run, films, InitialWeights.of(start, pretrained=pretrained), method, config)
    _report(run, without, f"Fine-tune it with --start {run}.")


@train.command()
@training_command
def plain(
    catalog: Catalog,
    run: RunFolder,
    *,
    start: StartFrom = RESNET50,
    pretrained: Pretrained = True,
    only: Only = None,
    without: Without = None,
    config: FineTuneConfig,
) -> None:
    """Fine-tune a classifier as Li et al. do. It may learn the hospital and not the disease."""
    films = read_training_films(catalog, only, without)
    from cxr_triage_training.engine.runs import InitialWeights
    from cxr_triage_training.recipes.finetune import train_plain

    train_plain(run, films, InitialWeights.of(start, pretrained=pretrained), config)
    _report(run, without, _EXPORT)


@train.command()
@training_command
def robust(
    catalog: Catalog,
    run: RunFolder,
    *,
    refuse: Annotated[Path, Option(exists=True, help="A catalog of images to refuse, labelled by kind.")],
    start: StartFrom = RESNET50,
    pretrained: Pretrained = True,
    without: Without = None,
    teacher: Annotated[
        list[Path] | None, Option(exists=True, help="A finished `robust` run to learn from. Repeat it.")
    ] = None,
    config: RobustConfig,
    augmentation: AugmentationConfig,
) -> None:
    """Fine-tune a default model: classes, findings, maps and the gate. It can start from a bundle too."""
    from cxr_triage.inference.bundle import MANIFEST, Bundle
    from cxr_triage.validation.catalog import read_catalog
    from cxr_triage_training.engine.runs import InitialWeights
    from cxr_triage_training.recipes.triage.recipe import train_robust

    films = read_catalog(catalog)
    others = read_catalog(refuse)
    is_bundle = pretrained and Path(start, MANIFEST).is_file()
    first = Bundle.open(Path(start)) if is_bundle else InitialWeights.of(start, pretrained=pretrained)
    train_robust(
        run, films, others, first, config, augmentation, without=without or [], teachers=teacher or []
    )
    _report(run, without, _EXPORT)


@train.command()
@training_command
def autoencoder(
    catalog: Catalog,
    run: RunFolder,
    *,
    only: Only = None,
    without: Without = None,
    config: AutoencoderConfig,
) -> None:
    """Train the autoencoder of Kadam and Vaidya, without labels."""
    films = read_training_films(catalog, only, without)
    from cxr_triage_training.recipes.fewshot.autoencoder import train_autoencoder

    train_autoencoder(run, films, config)
    _report(run, without, f"Give it to `train few-shot` with --start {run}.")


@train.command()
@training_command
def few_shot(
    catalog: Catalog,
    run: RunFolder,
    *,
    start: Annotated[Path, Option(exists=True, help="A finished `train autoencoder` run.")],
    only: Only = None,
    without: Without = None,
    config: FewShotConfig,
) -> None:
    """Train two linear layers on the autoencoder's frozen encoder."""
    films = read_training_films(catalog, only, without, make_splits=False)
    from cxr_triage_training.engine.runs import InitialWeights
    from cxr_triage_training.recipes.fewshot.classifier import FrozenEncoder, train_few_shot

    train_few_shot(run, films, FrozenEncoder(InitialWeights.of(start), config.size), config)
    _report(run, without, _EXPORT)


def _report(run: Path, without: list[str] | None, next_step: str) -> None:
    """Say that a run is finished, and whether its first weights had seen the films that it left out."""
    from cxr_triage_training.engine.runs import RECORD, read_history, seen_warning

    echo(f"{run} is finished. {next_step}")
    for warning in seen_warning(read_history(run / RECORD), without or []):
        echo(warning)
