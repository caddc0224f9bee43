"""Finding the files under a folder that may be films."""

import os
from collections.abc import Iterator
from pathlib import Path

OVERLAY_SUFFIX = ".overlay.jpg"
"""The ending of the overlays that `predict` writes, which must not be taken for films on a second run."""

_CLUTTER = {"__MACOSX", "DICOMDIR", "THUMBS.DB", "DESKTOP.INI"}


def walk_files(path: Path) -> Iterator[Path]:
    """Yield the files under a folder in the order of their names, without hidden files and other clutter.

    DICOM files bear any name, so no extension is asked for. Links are followed, except back into a folder
    above. A path that cannot be listed is yielded itself, so that whoever opens it can report the cause.
    """
    return _walk(path, frozenset())


def _walk(path: Path, above: frozenset[Path]) -> Iterator[Path]:
    try:
        entries = sorted(path.iterdir())
    except OSError:
        yield path
        return
    folder = path.resolve()
    if folder in above:
        return
    for entry in filter(_may_hold_films, entries):
        yield from _walk(entry, above | {folder})


def _may_hold_films(path: Path) -> bool:
    if path.name.startswith(".") or path.name.upper() in _CLUTTER or path.name.endswith(OVERLAY_SUFFIX):
        return False
    return not (os.access(path, os.F_OK) and path.is_fifo())  # Opening a pipe would wait for ever.
