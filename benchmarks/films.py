"""The films that every server is given, in each form that is timed."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray
from pydicom import uid

from cxr_triage.errors import FilmError
from cxr_triage.imaging import Grey, decode
from cxr_triage.triage.pipeline import Pipeline
from tests import films as builders
from tests.imaging.writers import encapsulated

# Widths and heights. The small one is that of the COVID-19 Radiography Database.
SMALL = (299, 299)
MEDIUM = (512, 512)
LARGE = (2800, 3000)

_COUNT = 8
_NOISE = 12
"""The grain that is added, of 4,096 grey levels. An enlarged film has none, and would decode too quickly."""
_UID = b"2.25.1" + b"7" * 30


class Films:
    """The first chest films in `folder`, or else crops of the one in the pydicom-data package."""

    def __init__(self, folder: Path | None, pipeline: Pipeline) -> None:
        self.pixels = list(itertools.islice(_read(folder, pipeline) if folder else _crops(), _COUNT))
        if not self.pixels:
            raise SystemExit(f"{folder} holds no frontal chest film.")
        self.small_pngs: list[bytes] = [builders.picture(_resize(film, SMALL)) for film in self.pixels]
        self._numbers = itertools.count(10**29)

    @cached_property
    def noise_png(self) -> bytes:
        """A picture that is no chest film."""
        return bytes(
            imagecodecs.png_encode(np.random.default_rng(0).integers(256, size=SMALL, dtype=np.uint8))
        )

    @cached_property
    def large_png(self) -> bytes:
        """The large film as a 16-bit PNG."""
        return bytes(imagecodecs.png_encode(self._large << 4, level=1))

    @cached_property
    def large_dicoms(self) -> dict[str, bytes]:
        """The large film as a DICOM file, by transfer syntax."""
        jpeg = imagecodecs.jpeg8_encode(self._large, lossless=True, predictor=1, bitspersample=12)
        jpeg2000 = imagecodecs.jpeg2k_encode(
            self._large, codecformat="J2K", reversible=True, bitspersample=12
        )
        return {
            "uncompressed": _dicom(self._large),
            "JPEG lossless": _dicom(self._large, (uid.JPEGLosslessSV1, bytes(jpeg))),
            "JPEG 2000": _dicom(self._large, (uid.JPEG2000Lossless, bytes(jpeg2000))),
        }

    @cached_property
    def medium_dicom(self) -> bytes:
        """A film of 512 px as an uncompressed DICOM file."""
        return _dicom(builders.deepen(_resize(self.pixels[0], MEDIUM), 12))

    def as_new_study(self, dicom: bytes) -> bytes:
        """Give one of these DICOM files new UIDs and a new patient, so that it is no repeat."""
        return dicom[:2048].replace(_UID, b"2.25.1%d" % next(self._numbers)) + dicom[2048:]

    def save(self, folder: Path, count: int) -> Path:
        """Fill a new folder with small PNG films, and return it."""
        folder.mkdir(parents=True)
        for number, png in zip(range(count), itertools.cycle(self.small_pngs)):
            (folder / f"{number}.png").write_bytes(png)
        return folder

    @cached_property
    def _large(self) -> NDArray[np.uint16]:
        smooth = cv2.resize(self.pixels[0].astype(np.float32) * 16, LARGE, interpolation=cv2.INTER_CUBIC)
        grain = np.random.default_rng(0).standard_normal(smooth.shape, np.float32) * _NOISE
        return np.asarray((smooth + grain).clip(0, 4095), np.uint16)


def _crops() -> Iterator[Grey]:
    film = builders.chest(1024)
    return (film[margin:, margin // 2 : film.shape[1] - margin // 2] for margin in itertools.count(0, 6))


def _read(folder: Path, pipeline: Pipeline) -> Iterator[Grey]:
    for file in filter(Path.is_file, sorted(folder.rglob("*"))):
        with suppress(FilmError):
            yield pipeline.assess(decode(file.read_bytes())).film.pixels


def _resize(film: Grey, size: tuple[int, int]) -> Grey:
    return np.asarray(cv2.resize(np.ascontiguousarray(film), size, interpolation=cv2.INTER_AREA))


def _dicom(stored: NDArray[np.uint16], compressed: tuple[uid.UID, bytes] | None = None) -> bytes:
    names = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "PatientID")
    tags = {name: f"{_UID.decode()}.{number}" for number, name in enumerate(names, 1)}
    dataset = builders.stored_dataset(stored, 12, WindowCenter=2048, WindowWidth=4096, **tags)
    return bytes(encapsulated(dataset, *compressed) if compressed else builders.write(dataset))
