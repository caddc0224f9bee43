"""Which films there are, and what is known of each. docs/evaluation.md describes the layouts."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.folders import read_folders
from cxr_triage.validation.catalog.record import Record
from cxr_triage.validation.catalog.splits import deal
from cxr_triage.validation.catalog.table import read_table

__all__ = ["Record", "read_catalog", "select"]

_SHARES = {"test": 0.1, "val": 0.1, "train": 0.8}


def read_catalog(source: Path, *, make_splits: bool = True) -> list[Record]:
    """From class folders or a CSV file. Without `make_splits`, a split that is not given stays empty."""
    try:
        records = read_folders(source) if source.is_dir() else read_table(source)
    except OSError as error:
        raise SetupError("bad_catalog", f"{error.filename} cannot be read: {error.strerror}.") from error
    if not records:
        raise SetupError("no_films", f"{source} holds no films.")
    if records[0].split or not make_splits:
        return records
    names, parts = list(_SHARES), deal(records, list(_SHARES.values()))
    return [replace(record, split=names[part]) for record, part in zip(records, parts, strict=True)]


def select(
    records: Sequence[Record],
    *,
    splits: Collection[str] = (),
    collections: Collection[str] = (),
    without: Collection[str] = (),
) -> list[Record]:
    """To name no `splits` or no `collections` is to take them all. `without` names collections too."""
    splits = _known("split", splits, {record.split for record in records})
    present = {record.collection for record in records}
    collections, without = (_known("collection", names, present) for names in (collections, without))
    chosen = [
        record
        for record in records
        if (not splits or record.split in splits)
        and (not collections or record.collection in collections)
        and record.collection not in without
    ]
    if not chosen:
        raise SetupError("no_films", "No film is in both the chosen splits and the chosen collections.")
    return chosen


def _known(kind: str, names: Collection[str], present: set[str]) -> set[str]:
    wanted = {name.casefold() for name in names}
    if unknown := wanted - present:
        choice = ", ".join(sorted(present - {""})) or "none"
        raise SetupError("no_films", f"No film is in the {kind} {min(unknown)}. The data has: {choice}.")
    return wanted
