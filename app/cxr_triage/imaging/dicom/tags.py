"""Attributes as plain values. One that is absent, empty or malformed reads as nothing."""

import math
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue

_GROUPS = "PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"
_MACROS = (
    "FrameAnatomySequence",
    "FramePixelDataPropertiesSequence",
    "FrameVOILUTSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
)


class Tags:
    """Looks in each dataset in turn."""

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets = datasets

    @classmethod
    def of_frame(cls, header: Dataset) -> "Tags":
        """Enhanced objects keep in functional groups what others keep at the top (PS3.3 C.7.6.16)."""
        groups = [group for keyword in _GROUPS for group in header.get(keyword, [])[:1]]
        return cls(*(item for group in groups for name in _MACROS for item in group.get(name, [])), header)

    def values(self, keyword: str) -> list[Any]:
        for dataset in self._datasets:
            if keyword in dataset and not (element := dataset[keyword]).is_empty:
                several = element.VR == "SQ" or isinstance(element.value, MultiValue | list)
                return list(element.value) if several else [element.value]
        return []

    def items(self, keyword: str) -> list["Tags"]:
        return [Tags(item) for item in self.values(keyword)]

    def text(self, keyword: str) -> str:
        """In capitals, with only its letters and digits."""
        return "".join(filter(str.isalnum, "".join(map(str, self.values(keyword))))).upper()

    def numbers(self, keyword: str) -> list[float]:
        try:
            numbers = [float(value) for value in self.values(keyword)]
        except (TypeError, ValueError):
            return []
        return numbers if all(map(math.isfinite, numbers)) else []

    def number(self, keyword: str, default: float) -> float:
        return next(iter(self.numbers(keyword)), default)

    def integer(self, keyword: str, default: int) -> int:
        return int(self.number(keyword, default))

    @property
    def byte_order(self) -> str:
        return ">" if self._datasets[-1].original_encoding[1] is False else "<"
