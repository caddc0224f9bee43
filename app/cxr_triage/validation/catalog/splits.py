"""Films dealt into parts, the same way on every machine and in whatever order they are listed."""

import hashlib
from collections.abc import Sequence

import numpy as np

from cxr_triage.validation.catalog.record import Record


def deal(records: Sequence[Record], shares: Sequence[float]) -> list[int]:
    """The part of each record. Each label is divided in these proportions, and a group stays together."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(_group(record), []).append(record)
    strata: dict[str, list[str]] = {}
    for name in sorted(groups, key=lambda name: (_lot(groups[name][0]), name)):
        strata.setdefault(min(record.label for record in groups[name]), []).append(name)

    bounds, parts = np.cumsum(shares) / sum(shares), dict[str, int]()
    for names in strata.values():
        sizes = np.array([len(groups[name]) for name in names])
        middles = (sizes.cumsum() - sizes / 2) / sizes.sum()
        parts.update(zip(names, np.searchsorted(bounds, middles).tolist(), strict=True))
    return [parts[_group(record)] for record in records]


def _group(record: Record) -> str:
    return record.group or str(record.path)


def _lot(record: Record) -> bytes:
    """Leaves out the folder, so that moving the data changes nothing."""
    return hashlib.sha256((record.group or record.path.name).encode(errors="replace")).digest()
