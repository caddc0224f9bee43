"""Made-up films that a tiny network can learn in a moment, and the commands to train it."""

import json

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from cxr_triage.cli.commands import cli
from cxr_triage.imaging import square
from cxr_triage.inference.manifest import FOUR_CLASSES
from tests.films import chest

TINY = ("--start", "test_resnet", "--from-scratch", "--batch-size", "8")
TINY_SSL = (*TINY, "--view-size", "72", "--hidden-size", "16", "--projection-size", "8")


def made_up_film(kind, rng):
    """Draw a bright band whose height tells the kind, so that mirroring keeps it."""
    film = rng.integers(40, 90, (64, 64), dtype=np.uint8)
    film[kind * 16 : kind * 16 + 16] += 120
    return film


def shaded(rng, *, ill):
    """Return the one real chest, a little reframed, and if `ill` with a shadow over an upper lobe."""
    film = square(chest(), 256).astype(float)
    rows, columns = np.ogrid[:256, :256]
    film += ill * 70 * np.exp(-((rows - 80) ** 2 + (columns - 85) ** 2) / 900)
    top, left = rng.integers(8, size=2)
    return film.clip(0, 255).astype(np.uint8)[top : top + 248, left : left + 248]


def write_catalog(folder, labels=FOUR_CLASSES, *, train=4, val=0, test=2, foreign=0, draw=made_up_film):
    """Write so many films of each label. The foreign ones are normal, from the collection `elsewhere`."""
    folder.mkdir(parents=True, exist_ok=True)
    mask = np.zeros((64, 64), np.uint8)
    mask[8:56, 8:28] = mask[8:56, 36:56] = 255
    Image.fromarray(mask).save(folder / "mask.png")
    splits = ["train"] * train + ["val"] * val + ["test"] * test
    films = [(kind, label, split, "home") for kind, label in enumerate(labels) for split in splits]
    films += [(2, "normal", split, "elsewhere") for split in ["train", "val"] * foreign]
    rng = np.random.default_rng(0)
    rows = ["path,label,split,collection,lungs,lesions"]
    for number, (kind, label, split, collection) in enumerate(films):
        Image.fromarray(draw(kind, rng)).save(folder / f"{number}.png")
        rows.append(f"{number}.png,{label},{split},{collection},mask.png,{'mask.png' * (label == 'covid')}")
    (folder / "films.csv").write_text("\n".join(rows))
    return folder / "films.csv"


def run(*arguments):
    """Run a command in this process, and return what it printed."""
    result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def last_stage(folder):
    """Return what a run's folder records of its own stage."""
    return json.loads((folder / "run.json").read_text())[-1]
