"""Films and masks as a model sees them: decoded and preprocessed by the service's own code."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from tqdm import tqdm

from cxr_triage.cores import usable_cores
from cxr_triage.errors import FilmError, SetupError
from cxr_triage.imaging import Film, Grey, decode, square
from cxr_triage.triage.preprocessing import inside_margins, preprocess


def load_films(paths: Sequence[Path], size: int) -> Grey:
    """Return an array of films by `size` by `size`, with the pixels that the service would give a model."""
    return _load(lambda index: preprocess(_pixels(paths[index]), size), len(paths), size, "Reading films")


def load_masks(paths: Sequence[Path], size: int, *, films: Sequence[Path] | None = None) -> Grey:
    """Return an array of masks by `size` by `size`: the share of each cell that is inside, from 0 to 255.

    Give each mask's film in `films`, so that the mask loses the same margins as the film does.
    """

    def load(index: int) -> Grey:
        mask = read_mask(paths[index])
        if films is None:
            return square(mask, size)
        pixels = _pixels(films[index])
        crop = inside_margins(pixels)
        if pixels[crop].shape == pixels.shape:
            return square(mask, size)
        aligned = cv2.resize(mask, pixels.shape[::-1], interpolation=cv2.INTER_AREA)
        return preprocess(np.asarray(aligned), size, crop)

    return _load(load, len(paths), size, "Reading masks")


def read_file(path: Path) -> bytes:
    """Return the bytes of a film's file, or raise a `SetupError` that names it."""
    try:
        return path.read_bytes()
    except OSError as error:
        raise SetupError("unreadable_film", f"{path} cannot be read: {error.strerror}.") from error


def read_film(path: Path) -> Film:
    """Decode a film's file. One that the service would refuse raises a `FilmError`."""
    return decode(read_file(path))


def read_mask(path: Path) -> Grey:
    """Return a mask with 255 inside and 0 outside.

    A mask's values are no shades, so the reader of films would misjudge them.
    """
    try:
        with Image.open(path) as image:
            is_grey = image.mode[0] in "1IF" or image.mode == "L"
            values = np.asarray(image if is_grey else image.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise SetupError("unreadable_mask", f"{path} cannot be read as a mask. Save it as a PNG.") from error
    if values.ndim == 3:
        values = values[..., :3].max(2) * (values[..., 3] > 0)
    # Small values number the regions. Beside large ones they are the blur of resizing or of JPEG.
    return (values > (127 if values.max() > 127 else 0)) * np.uint8(255)


def on_all_cores[Item, Result](
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> list[Result]:
    """Apply `work` to each item in threads, and show the progress on a terminal."""
    with ThreadPoolExecutor(usable_cores()) as pool:
        return list(tqdm(pool.map(work, items), doing, len(items), leave=False, disable=None))


def _pixels(path: Path) -> Grey:
    try:
        return read_film(path).pixels
    except FilmError as error:
        raise SetupError("unreadable_film", f"{path}: {error}") from error


def _load(load: Callable[[int], Grey], count: int, size: int, doing: str) -> Grey:
    squares = np.empty((count, size, size), np.uint8)

    def fill(index: int) -> None:
        squares[index] = load(index)

    on_all_cores(fill, range(count), doing)
    return squares
