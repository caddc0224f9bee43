"""A bundle on disk: a folder with a manifest, a graph for each device, their weights and a model card."""

import hashlib
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from cxr_triage.errors import SetupError
from cxr_triage.inference.manifest import Manifest

MANIFEST, CARD, WEIGHTS = "manifest.json", "README.md", "weights.bin"
GRAPHS = {"cpu": "cpu.onnx", "cuda": "cuda.onnx"}
MODEL_FILES = (*GRAPHS.values(), WEIGHTS)

_PACKAGE = Path(__file__).parents[1]
SHIPPED = _PACKAGE / "models" if (_PACKAGE / "models").is_dir() else _PACKAGE.parents[1] / "models"
"""Inside the package once it is installed; at the top of a checkout."""


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest

    @classmethod
    def open(cls, folder: Path) -> Self:
        """Read the manifest and check each file against it."""
        try:
            manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
            checksums = _checksums(folder)
        except OSError as error:
            raise _damaged(folder, f"{error.filename}: {error.strerror}") from error
        except ValidationError as error:
            first = error.errors()[0]
            raise _damaged(folder, ": ".join(map(str, (MANIFEST, *first["loc"], first["msg"])))) from error
        for name, checksum in checksums.items():
            if manifest.checksums.get(name) != checksum:
                raise _damaged(folder, f"{name} does not match its checksum")
        return cls(folder, manifest)

    @classmethod
    def seal(cls, folder: Path, manifest: Manifest) -> Self:
        """Write `manifest` beside the graphs in `folder`, with their checksums."""
        manifest = manifest.model_copy(update={"checksums": _checksums(folder)})
        (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")
        return cls(folder, manifest)

    def copy(self, folder: Path, manifest: Manifest) -> Self:
        """The same graphs in `folder`, under `manifest`, and as yet without a card."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in MODEL_FILES:
            shutil.copyfile(self.folder / name, folder / name)
        return self.seal(folder, manifest)


def find_bundles(models_dir: Path | None = None) -> dict[str, Bundle]:
    """The shipped bundles by name, joined or replaced by those in `models_dir`, which may itself be one."""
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


def _checksums(folder: Path) -> dict[str, str]:
    return {name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in MODEL_FILES}


def _damaged(folder: Path, cause: str) -> SetupError:
    return SetupError("damaged_bundle", f"The model bundle in {folder} is damaged: {cause}.")
