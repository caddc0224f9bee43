"""The self-supervised stage, from a list of films to an encoder."""

from collections.abc import Sequence
from pathlib import Path

from cxr_triage.validation.catalog import Record
from cxr_triage.validation.catalog.pixels import load_films
from cxr_triage_training.engine.config import SslConfig
from cxr_triage_training.engine.runs import InitialWeights, Run
from cxr_triage_training.engine.trainer import fit
from cxr_triage_training.recipes.ssl import MethodName
from cxr_triage_training.recipes.ssl.byol import Byol
from cxr_triage_training.recipes.ssl.cross import Cross
from cxr_triage_training.recipes.ssl.method import Method
from cxr_triage_training.recipes.ssl.pirl_jigsaw import PirlJigsaw
from cxr_triage_training.recipes.ssl.pirl_rotation import PirlRotation
from cxr_triage_training.recipes.ssl.simclr import SimClr
from cxr_triage_training.recipes.ssl.simsiam import SimSiam

METHODS: dict[MethodName, type[Method]] = {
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
    run = Run(folder, "ssl", start, config, films, method=method)
    if run.finished:
        return
    # Views are cropped from films that are as much larger as 224 pixels are than Table 1's 128.
    pixels = load_films([film.path for film in films], config.view_size * 7 // 4)
    stage = METHODS[method](start.encoder(), pixels, config)
    fit(stage, folder)
    run.finish_encoder(stage.encoder)
