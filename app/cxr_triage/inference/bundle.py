"""A bundle on disk: a folder with a manifest, a graph for each device, their weights and a model card."""

import hashlib
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import FORMAT_2_KEYS, Manifest

MANIFEST = "manifest.json"
CARD = "README.md"
WEIGHTS = "weights.bin"
HEADS = "heads.npy"
GRAPHS = {"cpu": "cpu.onnx", "cuda": "cuda.onnx"}
MODEL_FILES = (*GRAPHS.values(), WEIGHTS)

type Heads = NDArray[np.float32]

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parents[1] / "models"
"""Inside the package once it is installed; at the top of a checkout."""


@dataclass(frozen=True)
class Bundle:
    """A model's folder, whose files have been checked against its manifest."""

    folder: Path
    manifest: Manifest
    heads: Heads = field(default_factory=lambda: np.zeros((0, 1), np.float32), compare=False)
    """Each of the manifest's findings has a row: a weight for each of the `features`, then a bias."""

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest and check each file against it."""
        try:
            manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
            checksums = _checksums(folder, manifest)
        except OSError as error:
            raise _damaged(folder, f"{error.filename}: {error.strerror}") from error
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(folder, ": ".join(map(str, (MANIFEST, *first["loc"], first["msg"])))) from error
        for name, checksum in checksums.items():
            if manifest.checksums.get(name) != checksum:
                raise _damaged(folder, f"{name} does not match its checksum")
        if not manifest.findings:
            return cls(folder, manifest)
        heads = np.load(folder / HEADS)
        if heads.ndim != 2 or len(heads) != len(manifest.findings) or not np.isfinite(heads).all():
            raise _damaged(folder, f"{HEADS} does not hold a row of numbers for each finding")
        return cls(folder, manifest, heads)

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest, heads: Heads | None = None) -> Self:
        """Write `manifest` beside the graphs in `folder`, with their checksums, and `heads` if given."""
        if heads is not None and manifest.findings:
            np.save(folder / HEADS, heads.astype(np.float32))
        manifest = manifest.model_copy(update={"checksums": _checksums(folder, manifest)})
        text = manifest.model_dump_json(indent=2, exclude=FORMAT_2_KEYS if manifest.format == 1 else None)
        (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")
        return cls.open(folder)

    def copy(self, folder: Path, manifest: Manifest, heads: Heads | None = None) -> Self:
        """Put the same graphs in `folder` under `manifest`, with new `heads` or these, and no card yet."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in MODEL_FILES:
            shutil.copyfile(self.folder / name, folder / name)
        return self.seal(folder, manifest, self.heads if heads is None else heads)


def find_bundles(models_dir: Path | None = None) -> dict[str, Bundle]:
    """Return the shipped bundles by name, joined or replaced by those in `models_dir`, or by itself."""
    bundles = _bundles_in(SHIPPED)
    return bundles if models_dir is None else bundles | _bundles_in(models_dir)


def _bundles_in(parent: Path) -> dict[str, Bundle]:
    files = [*parent.glob(MANIFEST), *parent.glob(f"*/{MANIFEST}"), *parent.glob(f"*/{WEIGHTS}")]
    bundles: dict[str, Bundle] = {}
    for folder in sorted({file.parent for file in files}):
        bundle = Bundle.open(folder)
        if (first := bundles.setdefault(bundle.manifest.name, bundle)) is not bundle:
            raise SetupError("duplicate_model", f"{first.folder} and {folder} hold bundles of the same name.")
    if not bundles:
        raise SetupError("no_models", f"{parent} holds no model bundle.")
    return bundles


def _checksums(folder: Path, manifest: Manifest) -> dict[str, str]:
    names = (*MODEL_FILES, HEADS) if manifest.findings else MODEL_FILES
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in names}


def _damaged(folder: Path, cause: str) -> SetupError:
    return SetupError("damaged_bundle", f"The model bundle in {folder} is damaged: {cause}.")
