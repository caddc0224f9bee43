"""One film of a catalog, and what is known of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cxr_triage.inference.manifest import NORMAL
from cxr_triage.validation.catalog.labels import implied

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""The name of a split, by each way in which people spell it."""


class Box(NamedTuple):
    """A rectangle round a finding, in shares of the picture's width and height from its top left corner."""

    finding: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Record:
    """A film's file, its labels and where it came from."""

    path: Path
    label: str
    split: str
    collection: str = ""
    site: str = ""
    group: str = ""
    """Films that must stay in one split or fold, such as one patient's, share a group."""
    lungs: Path | None = None
    lesions: Path | None = None
    findings: Mapping[str, bool] = field(default_factory=dict, hash=False)
    """Whether the film shows each finding that the catalog states. Any other is unknown."""
    boxes: tuple[Box, ...] = ()

    @property
    def is_normal(self) -> bool:
        """Whether the film is labelled as showing nothing."""
        return self.label == NORMAL

    def shows(self, finding: str) -> bool | None:
        """Say whether the film shows a finding, by its own column or else by its label. None is unknown."""
        stated = self.findings.get(finding)
        return implied(self.label, finding) if stated is None else stated
