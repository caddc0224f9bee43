"""The films that a bundle has seen, remembered by digest so that no figure is measured on them unawares."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from cxr_triage.errors import FilmError, SetupError
from cxr_triage.imaging import Grey, decode
from cxr_triage.inference.bundle import Bundle
from cxr_triage.validation.catalog.pixels import on_all_cores, read_file

SEEN = "seen.npz"

_DIGEST_BYTES = 5
"""Against 20,000 remembered films, a new film is mistaken for one of them about once in six million."""

type Digests = frozenset[int]


def digests_of(content: bytes, pixels: Grey | None) -> Digests:
    """Return the digests of a film's file and of its decoded pixels.

    The second outlasts a new header or another lossless format, and the first a change in the decoder.
    """
    parts = [content] if pixels is None else [content, np.ascontiguousarray(pixels).tobytes()]
    return frozenset(map(_digest, parts))


def digest_features(features: np.ndarray) -> Digests:
    """Return the digest of an encoder's features, at the precision at which monitoring keeps them.

    They are all that a reader's verdict has of its film, so a bundle remembers such a film by them.
    """
    return frozenset({_digest(features.astype(np.float16).tobytes())})


def _digest(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:_DIGEST_BYTES])


def digest_files(paths: Sequence[Path]) -> Digests:
    """Return the digests of all these films together."""

    def digest(path: Path) -> Digests:
        content = read_file(path)
        try:
            return digests_of(content, decode(content).pixels)
        except FilmError:
            return digests_of(content, None)

    return union(on_all_cores(digest, paths, "Remembering films"))


def union(digests: Iterable[Digests]) -> Digests:
    """Join the digests of several films."""
    return frozenset[int]().union(*digests)


@dataclass(frozen=True)
class SeenFilms:
    """The digests of the films that shaped a bundle."""

    learned: Digests = frozenset()
    """Its weights or its heads were fitted to these."""
    tuned: Digests = frozenset()
    """Only its thresholds or its calibration were fitted to these."""

    @classmethod
    def of(cls, bundle: Bundle) -> Self:
        """Read what a bundle remembers, which is nothing if it is older than this record."""
        path = bundle.folder / SEEN
        if not path.exists():
            return cls()
        try:
            with np.load(path) as arrays:
                return cls(*(frozenset(arrays[role].cumsum().tolist()) for role in ("learned", "tuned")))
        except (BadZipFile, EOFError, KeyError, ValueError) as error:
            raise SetupError("damaged_bundle", f"{path} is damaged.") from error

    def write(self, folder: Path) -> None:
        """Store the digests in a bundle's folder, as the gaps between them, which compress well."""

        def gaps(digests: Digests) -> np.ndarray:
            return np.diff(np.array([0, *sorted(digests)], np.int64))

        np.savez_compressed(folder / SEEN, learned=gaps(self.learned), tuned=gaps(self.tuned))

    def __bool__(self) -> bool:
        return bool(self.learned or self.tuned)

    def __or__(self, other: SeenFilms) -> SeenFilms:
        return SeenFilms(self.learned | other.learned, self.tuned | other.tuned)

    def holds(self, film: Digests) -> bool:
        """Say whether a film is among them, in either role."""
        return not (self.learned.isdisjoint(film) and self.tuned.isdisjoint(film))
