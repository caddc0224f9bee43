"""The self-supervised stage leads from a list of films to an encoder."""

from collections.abc import Sequence
from pathlib import Path

from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.engine.runs import InitialWeights, Run
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.recipes.ssl import MethodName
from cxr_triage_training.recipes.ssl.pirl import PirlJigsaw, PirlRotation
from cxr_triage_training.recipes.ssl.siamese import Byol, Cross, SimClr, SimSiam, SslModule

METHODS: dict[MethodName, type[SslModule]] = {
    MethodName.CROSS: Cross,
    MethodName.BYOL: Byol,
    MethodName.SIMSIAM: SimSiam,
    MethodName.SIMCLR: SimClr,
    MethodName.PIRL_JIGSAW: PirlJigsaw,
    MethodName.PIRL_ROTATION: PirlRotation,
}


def train_ssl(
    folder: Path, films: Sequence[Record], start: InitialWeights, method: MethodName, config: SslConfig
) -> None:
    """Train an encoder into `folder` by one of the methods, unless that run is finished."""
    run = Run(folder, "ssl", start, config, films, method=method)
    if run.finished:
        return
    # Views are cropped from films that are as much larger as 224 pixels are than Table 1's 128.
    pixels = load_films([film.path for film in films], config.view_size * 7 // 4)
    module = METHODS[method](start.encoder(), pixels, config)
    fit(module, folder)
    run.finish_encoder(module.encoder)
