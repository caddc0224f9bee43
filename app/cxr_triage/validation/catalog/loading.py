"""Reading a catalog, whichever form it has."""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cxr_triage.errors import SetupError
from cxr_triage.validation.catalog.folders import read_folders
from cxr_triage.validation.catalog.record import Record
from cxr_triage.validation.catalog.selection import deal
from cxr_triage.validation.catalog.spreadsheet import SKIP, SheetOptions, read_spreadsheet

_SHARES = {"test": 0.1, "val": 0.1, "train": 0.8}


def _print_note(note: str) -> None:
    print(note, file=sys.stderr)


def read_catalog(
    source: Path,
    *,
    make_splits: bool = True,
    options: SheetOptions | None = None,
    notify: Callable[[str], None] = _print_note,
) -> list[Record]:
    """Read class folders, a CSV file or an Excel workbook.

    Films that are given no split are dealt into splits, unless `make_splits` is off. `notify` is told of
    the rows that were skipped, and why.
    """
    options = options or SheetOptions()
    try:
        if source.is_dir():
            records = _relabelled(read_folders(source), options, notify)
        else:
            records = read_spreadsheet(source, options, notify)
    except OSError as error:
        raise SetupError("bad_catalog", f"{error.filename} cannot be read: {error.strerror}.") from error
    if not records:
        raise SetupError("no_films", f"{source} holds no films with a label.")
    return with_splits(records) if make_splits else records


def with_splits(records: list[Record]) -> list[Record]:
    """Return the records as they are if they name splits, and otherwise dealt into train, val and test."""
    if records[0].split:
        return records
    names = list(_SHARES)
    parts = deal(records, list(_SHARES.values()))
    return [replace(record, split=names[part]) for record, part in zip(records, parts, strict=True)]


def _relabelled(records: list[Record], options: SheetOptions, notify: Callable[[str], None]) -> list[Record]:
    renamed = [replace(record, label=options.meaning_of(record.label)) for record in records]
    kept = [record for record in renamed if record.label != SKIP]
    if len(kept) < len(records):
        notify(f"Skipped {len(records) - len(kept)} of {len(records)} films, whose label is to be skipped.")
    return kept
