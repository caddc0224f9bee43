"""One film of a catalog, and what is known of it."""

from dataclasses import dataclass
from pathlib import Path

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Record:
    path: Path
    label: str
    split: str
    collection: str = ""
    site: str = ""
    group: str = ""
    """Shared by films that must not be told apart by a split, such as one patient's."""
    lungs: Path | None = None
    lesions: Path | None = None
