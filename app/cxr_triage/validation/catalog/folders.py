"""A catalog as a folder for each class, perhaps inside a folder for each split, as public datasets unpack."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.imaging.folders import walk_files
from cxr_triage.inference.manifest import COVID, FOUR_CLASSES, NOT_COVID
from cxr_triage.validation.catalog.labels import RULED_OUT, normalise
from cxr_triage.validation.catalog.record import SPLIT_NAMES, Record

type Parts = tuple[str, ...]
"""A film's path below the catalog's folder."""

# DICOM files bear any name, so films are whatever is not known to be something else.
_DOCUMENTS = (
    *(".csv", ".tsv", ".xls", ".xlsx", ".ods", ".txt", ".md", ".pdf", ".doc", ".docx", ".htm", ".html"),
    *(".json", ".xml", ".yaml", ".yml", ".ini", ".db", ".log", ".zip", ".py", ".ipynb"),
    *("readme", "license", "licence"),
)


def read_folders(root: Path) -> list[Record]:
    """List the films under `root`, each labelled by the folder of its class."""
    found = set(_films(root))
    films = sorted(film for film in found if not _is_nested_copy(root, film, found))
    if any(_split_at(film) is not None for film in films):
        records = [_in_split(root, film) for film in films]
    else:
        depth = _class_depth(films)
        records = [_record(root, film, _folders(film)[depth:], "") for film in films]
    if {record.label for record in records} == {COVID, "non"}:  # COVID-Xray-5k's name for the rest
        return [record if record.label == COVID else replace(record, label=NOT_COVID) for record in records]
    return records


def _films(root: Path) -> Iterator[Parts]:
    for path in walk_files(root):
        if path.is_dir():
            raise SetupError("bad_catalog", f"The folder {path} cannot be read.")
        parts = path.relative_to(root).parts
        is_mask = any(folder.casefold().endswith("masks") for folder in parts[:-1])
        if not is_mask and not path.name.casefold().endswith(_DOCUMENTS):
            yield parts


def _split_at(film: Parts) -> int | None:
    return next((depth for depth, name in enumerate(film[:-1]) if name.casefold() in SPLIT_NAMES), None)


def _is_nested_copy(root: Path, film: Parts, found: set[Parts]) -> bool:
    """Recognise the copy in Mooney's download, which holds its splits twice, once a folder further down."""
    depth = _split_at(film)
    if not depth or (outer := film[: depth - 1] + film[depth:]) not in found:
        return False
    return root.joinpath(*film).stat().st_size == root.joinpath(*outer).stat().st_size


def _folders(film: Parts) -> Parts:
    return tuple(name for name in film[:-1] if name.casefold() != "images")


def _in_split(root: Path, film: Parts) -> Record:
    """The class is the folder inside the split's or, failing that, the one around it."""
    depth = _split_at(film)
    if depth is None:
        raise SetupError(
            "bad_catalog", f"{root.joinpath(*film)} is in no train, val or test folder, as others are."
        )
    classes = _folders(film[depth + 1 :]) or film[:depth][-1:]
    return _record(root, film, classes, SPLIT_NAMES[film[depth].casefold()])


def _class_depth(films: list[Parts]) -> int:
    """Count the folders that merely wrap the classes. A lone class with a folder a patient is not one."""
    known = {*FOUR_CLASSES, *RULED_OUT}
    folders = set(map(_folders, films))
    depth = 0
    while folders and all(len(path) > depth + 1 for path in folders):
        here = {normalise(path[depth]) for path in folders}
        below = {normalise(path[depth + 1]) for path in folders}
        if len(here) > 1 or (here & known and not below & known):
            break
        depth += 1
    return depth


def _record(root: Path, film: Parts, classes: Parts, split: str) -> Record:
    path = root.joinpath(*film)
    if not classes:
        raise SetupError(
            "bad_catalog", f"{path} is in no class's folder. Give a folder that holds one for each."
        )
    mask = path.parent.with_name("masks") / path.name if path.parent.name == "images" else None
    return Record(path, normalise(classes[0]), split, lungs=mask if mask and mask.is_file() else None)
