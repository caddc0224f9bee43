"""How a command writes a bundle, with no silent overwrite and no reused version."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from cxr_triage.errors import SetupError
from cxr_triage.inference.bundle import CARD, HEADS, MANIFEST, SHIPPED, Bundle, Heads
from cxr_triage.inference.manifest import Manifest
from cxr_triage.settings import Settings
from cxr_triage.validation.card import authored_text, write_card
from cxr_triage.validation.seen import SeenFilms

_DECIDES_ANSWERS = {"labels", "input_size", "calibration", "thresholds", "findings", "checksums"}


def check_destination(folder: Path, name: str, version: str | None, *, overwrite: bool = False) -> None:
    """Refuse a folder that is in use, and a version that a model of this name already has.

    Call it before any long work. With `overwrite`, the folder may hold a bundle, but nothing else.
    """
    if folder.exists() and any(folder.iterdir()):
        if not (folder / MANIFEST).is_file():
            raise SetupError("folder_in_use", f"{folder} is not empty. A bundle needs a folder of its own.")
        if not overwrite:
            advice = "Choose another folder, or replace it with --overwrite"
            raise SetupError("folder_in_use", f"{folder} is not empty: it holds a bundle. {advice}.")
    for path, other in _known_manifests(folder) if version else ():
        if (other.name, other.version) == (name, version):
            advice = "Choose another, or leave out --version to get one that is unique"
            raise SetupError("version_in_use", f"{path.parent} is already {name} {version}. {advice}.")


def check_not_source(folder: Path, source: Bundle) -> None:
    """Refuse to write a new bundle over the one that it is made from."""
    if folder.resolve() == source.folder.resolve():
        raise SetupError("folder_in_use", f"{folder} holds the bundle that the new one is made from.")


def publish(
    draft: Bundle,
    folder: Path,
    *,
    seen: SeenFilms,
    version: str | None = None,
    manifest: Manifest | None = None,
    heads: Heads | None = None,
    authored: str | None = None,
    overwrite: bool = False,
) -> Bundle:
    """Write the graphs of `draft` to `folder`, under its own manifest and heads unless others are given.

    Without a `version`, the manifest's gains a digest of all that decides the model's answers, so that two
    different models never share one. `authored` is the card's own text. Without it, the text of a bundle
    that is replaced is kept.
    """
    manifest = manifest or draft.manifest
    check_destination(folder, manifest.name, version, overwrite=overwrite)
    check_not_source(folder, draft)
    (folder / HEADS).unlink(missing_ok=True)
    bundle = draft.copy(folder, manifest, heads)
    version = version or _unique_version(bundle.manifest)
    bundle = Bundle.seal(folder, bundle.manifest.model_copy(update={"version": version}))
    seen.write(folder)
    if authored is None and (draft.folder / CARD).exists():
        authored = authored_text(draft)
    write_card(bundle, authored=authored)
    return bundle


def _unique_version(manifest: Manifest) -> str:
    digest = hashlib.sha256(manifest.model_dump_json(include=_DECIDES_ANSWERS).encode())
    return f"{manifest.version.partition('+')[0]}+{digest.hexdigest()[:8]}"


def _known_manifests(folder: Path) -> Iterator[tuple[Path, Manifest]]:
    """Yield the manifests that are shipped, that the settings serve, and that lie in or beside `folder`."""
    for parent in filter(None, (SHIPPED, Settings.load().models_dir, folder.resolve().parent)):
        for path in (*parent.glob(MANIFEST), *parent.glob(f"*/{MANIFEST}")):
            with suppress(OSError, ValidationError):
                yield path, Manifest.model_validate_json(path.read_bytes())
