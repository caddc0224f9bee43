"""Choosing films from a catalog, dealing them into splits or folds, and saying which they were."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.record import Record


def select(
    records: Sequence[Record],
    *,
    splits: Collection[str] = (),
    collections: Collection[str] = (),
    only: Collection[str] = (),
    without: Collection[str] = (),
    strict: bool = True,
) -> list[Record]:
    """Return the films that meet every condition. A condition that names nothing takes every film.

    `only` and `without` name collections, sites or labels. If `strict`, a name that no film bears is refused,
    and so is an empty result.
    """
    splits = _folded(splits)
    collections = _folded(collections)
    only = _folded(only)
    without = _folded(without)
    if strict:
        _check_present("split", splits, {record.split for record in records})
        _check_present("collection", collections, {record.collection for record in records})
        check_names(only | without, records)
    chosen = [
        record
        for record in records
        if (not splits or record.split in splits)
        and (not collections or record.collection in collections)
        and (not only or _names(record) & only)
        and not (without and _names(record) & without)
    ]
    if strict and not chosen:
        raise SetupError("no_films", "No film meets all the conditions on splits, collections and names.")
    return chosen


def check_names(names: Collection[str], records: Sequence[Record]) -> None:
    """Refuse a name that is no film's collection, site or label.

    A misspelt name would silently train on the very films that were to be left out.
    """
    known = {name for record in records for name in _names(record)} if names else set()
    if unknown := ", ".join(sorted(_folded(names) - known)):
        message = f"No collection, site or label is named {unknown}. There are: {', '.join(sorted(known))}."
        raise SetupError("unknown_name", message)


def training_films(
    records: Sequence[Record], only: Collection[str] = (), without: Collection[str] = ()
) -> list[Record]:
    """Select among the films of the train split, or of no split."""
    check_names([*only, *without], records)
    chosen = select(records, splits=("train", ""), only=only, without=without, strict=False)
    if len(chosen) < 2:
        raise SetupError("no_films", "Fewer than two of the chosen films are in the train split.")
    return chosen


def classes_of(records: Sequence[Record]) -> list[str]:
    """Return the films' labels in order, and refuse films that all have the same one."""
    classes = sorted({record.label for record in records})
    if len(classes) < 2:
        raise SetupError("one_class", f"A classifier needs two classes, and every film is {classes[0]}.")
    return classes


def stratified(records: Sequence[Record], count: Callable[[int], int], seed: int) -> list[Record]:
    """Draw `count(n)` films from each class of n. With one seed, a smaller draw is part of a larger one."""
    rng = np.random.default_rng(seed)
    labels = np.array([record.label for record in records])
    classes = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    drawn = (int(index) for members in classes for index in members[: count(len(members))])
    return [records[index] for index in sorted(drawn)]


def deal(records: Sequence[Record], shares: Sequence[float]) -> list[int]:
    """Return the part that each film falls in. Each label is divided by `shares`, and groups stay whole.

    The result is the same on every machine, in whatever order the films are listed.
    """
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(_group(record), []).append(record)
    strata: dict[str, list[str]] = {}
    for name in sorted(groups, key=lambda name: (_sort_key(groups[name][0]), name)):
        strata.setdefault(min(record.label for record in groups[name]), []).append(name)

    bounds = np.cumsum(shares) / sum(shares)
    parts: dict[str, int] = {}
    for names in strata.values():
        sizes = np.array([len(groups[name]) for name in names])
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        parts.update(zip(names, np.searchsorted(bounds, middles).tolist(), strict=True))
    return [parts[_group(record)] for record in records]


def describe(records: Sequence[Record]) -> dict[str, Any]:
    """Return what a manifest records of some films. Its `listing` changes with any name or label."""
    listing = "\n".join(f"{record.path.name} {record.label}" for record in records)
    description: dict[str, Any] = {"films": len(records)}
    for column in ("label", "collection", "site"):
        counts = Counter(filter(None, (getattr(record, column) for record in records)))
        description[f"{column}s"] = dict(sorted(counts.items()))
    description["listing"] = hashlib.sha256(listing.encode(errors="replace")).hexdigest()[:16]
    return description


def _check_present(kind: str, wanted: set[str], present: set[str]) -> None:
    if unknown := wanted - present:
        choice = ", ".join(sorted(present - {""})) or "none"
        raise SetupError("no_films", f"No film is in the {kind} {min(unknown)}. The data has: {choice}.")


def _names(record: Record) -> set[str]:
    return _folded((record.collection, record.site, record.label)) - {""}


def _folded(names: Collection[str]) -> set[str]:
    return {name.casefold() for name in names}


def _group(record: Record) -> str:
    return record.group or str(record.path)


def _sort_key(record: Record) -> bytes:
    """Shuffle by a digest that leaves out the folder, so that moving the data changes nothing."""
    return hashlib.sha256((record.group or record.path.name).encode(errors="replace")).digest()
