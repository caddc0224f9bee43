"""The files that `predict` is given, and where their overlays go."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

OVERLAY_SUFFIX = ".overlay.jpg"


def find_films(paths: Iterable[Path]) -> list[Path]:
    """Each once, in the order given, a folder's by name. What cannot be read stays in, to be reported."""
    return list({_absolute(file): file for path in paths for file in _walk(path, frozenset())}.values())


def name_overlays(films: list[Path], folder: Path, *, given: list[Path]) -> dict[Path, Path]:
    """They mirror the tree under the `given` paths and keep their extensions, so no two have one name."""
    root = os.path.commonpath([*map(_absolute, given), *(_absolute(film).parent for film in films)])
    return {film: folder / f"{_absolute(film).relative_to(root)}{OVERLAY_SUFFIX}" for film in films}


def _walk(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Follows links, except back into a folder `above`."""
    try:
        entries = sorted(path.iterdir())
    except OSError:
        yield path
        return
    if (folder := path.resolve()) not in above:
        for entry in filter(_may_hold_films, entries):
            yield from _walk(entry, above | {folder})


def _may_hold_films(path: Path) -> bool:
    clutter = path.name.upper() in ("DICOMDIR", "THUMBS.DB", "DESKTOP.INI")
    pipe = os.access(path, os.F_OK) and path.is_fifo()  # Opening one would wait for ever.
    return not (clutter or pipe or path.name.startswith(".") or path.name.endswith(OVERLAY_SUFFIX))


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
