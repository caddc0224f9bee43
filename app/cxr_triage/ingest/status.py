"""What a sender is told about each instance, by STOW-RS and by C-STORE alike."""

from dataclasses import dataclass
from enum import IntEnum


class Failure(IntEnum):
    """The Failure Reasons of PS3.18 Annex I, which are C-STORE statuses too."""

    PROCESSING = 0x0110
    NOT_AS_ITS_CLASS = 0xA900
    CANNOT_UNDERSTAND = 0xC000
    OTHER_STUDY = 0xC409


@dataclass(frozen=True)
class StoreStatus:
    """The answer for one instance. Without a failure, it has been committed."""

    sop_class_uid: str = ""
    sop_instance_uid: str = ""
    failure: Failure | None = None
