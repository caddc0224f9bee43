"""Choosing which films to train on, and saying which they were."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.loading import Record


def check_names(names: Collection[str], films: Sequence[Record]) -> None:
    """A misspelt name would silently train on the very films that were to be left out."""
    known = {name for film in films for name in _names(film)}
    if unknown := ", ".join(sorted(_folded(names) - known)):
        message = f"No collection, site or label is named {unknown}. There are: {', '.join(sorted(known))}."
        raise SetupError("unknown_name", message)


def named(films: Sequence[Record], only: Collection[str] = (), without: Collection[str] = ()) -> list[Record]:
    """The films of any collection, site or label in `only`, or all, less those of any in `without`."""
    wanted, unwanted = _folded(only), _folded(without)
    return [film for film in films if (not only or _names(film) & wanted) and not _names(film) & unwanted]


def training_films(
    films: Sequence[Record], only: Collection[str] = (), without: Collection[str] = ()
) -> list[Record]:
    """Those of the train split, or of none."""
    check_names([*only, *without], films)
    chosen = [film for film in named(films, only, without) if film.split in ("train", "")]
    if len(chosen) < 2:
        raise SetupError("no_films", "Fewer than two of the chosen films are in the train split.")
    return chosen


def classes_of(films: Sequence[Record]) -> list[str]:
    classes = sorted({film.label for film in films})
    if len(classes) < 2:
        raise SetupError("one_class", f"A classifier needs two classes, and every film is {classes[0]}.")
    return classes


def stratified(films: Sequence[Record], count: Callable[[int], int], seed: int) -> list[Record]:
    """A draw without replacement of `count(n)` films from each class of n. A smaller one is part of it."""
    rng, labels = np.random.default_rng(seed), np.array([film.label for film in films])
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    return [films[i] for i in sorted(i for members in classes for i in members[: count(len(members))])]


def describe(films: Sequence[Record]) -> dict[str, Any]:
    """What manifests record of some films. `listing` changes with any name or label."""
    listing = "\n".join(f"{film.path.name} {film.label}" for film in films)
    counts = {
        f"{field}s": dict(sorted(Counter(filter(None, (getattr(film, field) for film in films))).items()))
        for field in ("label", "collection", "site")
    }
    return {
        "films": len(films),
        **counts,
        "listing": hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16],
    }


def _names(film: Record) -> set[str]:
    return _folded((film.collection, film.site, film.label)) - {""}


def _folded(names: Collection[str]) -> set[str]:
    return {name.casefold() for name in names}
