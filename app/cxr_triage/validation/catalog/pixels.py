"""Films, decoded by the service's own reader, and masks, both held as squares."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image
from tqdm import tqdm

from cxr_triage.cores import usable_cores
from cxr_triage.errors import FilmError, SetupError
from cxr_triage.imaging import Film, Grey, decode, square

Item = TypeVar("Item")
Result = TypeVar("Result")


def load_films(paths: Sequence[Path], size: int) -> Grey:
    """An array of films by `size` by `size`."""
    return _load(_film_pixels, paths, size, "Reading films")


def load_masks(paths: Sequence[Path], size: int) -> Grey:
    """An array of masks by `size` by `size`: the share of each cell that is inside, from 0 to 255."""
    return _load(read_mask, paths, size, "Reading masks")


def read_film(path: Path) -> Film:
    """A file that the service would refuse is a FilmError, and one that cannot be opened a SetupError."""
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise SetupError("unreadable_film", f"{path} cannot be read: {error.strerror}.") from error


def read_mask(path: Path) -> Grey:
    """255 inside and 0 outside. A mask's values are no shades, so the reader of films would misjudge them."""
    try:
        with Image.open(path) as image:
            values = np.asarray(
                image if image.mode[0] in "1IF" or image.mode == "L" else image.convert("RGBA")
            )
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SetupError("unreadable_mask", f"{path} cannot be read as a mask. Save it as a PNG.") from error
    if values.ndim == 3:
        values = values[..., :3].max(2) * (values[..., 3] > 0)
    # Small values number the regions. Beside large ones they are the blur of resizing or of JPEG.
    return (values > (127 if values.max() > 127 else 0)) * np.uint8(255)


def on_all_cores(work: Callable[[Item], Result], items: Sequence[Item], doing: str) -> list[Result]:
    """Shows progress on a terminal."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(tqdm(pool.map(work, items), doing, len(items), leave=False, disable=None))


def _film_pixels(path: Path) -> Grey:
    try:
        return read_film(path).pixels
    except FilmError as error:
        raise SetupError("unreadable_film", f"{path}: {error}") from error


def _load(read: Callable[[Path], Grey], paths: Sequence[Path], size: int, doing: str) -> Grey:
    squares = np.empty((len(paths), size, size), np.uint8)

    def load(index: int) -> None:
        squares[index] = square(read(paths[index]), size)

    on_all_cores(load, range(len(paths)), doing)
    return squares
