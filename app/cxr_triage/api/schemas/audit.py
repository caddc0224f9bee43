"""The query and the answer of `/v1/audit`."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, BaseModel, ConfigDict, Field

from cxr_triage.worklist.audit import AuditAction


def _in_utc(moment: datetime) -> datetime:
    """Convert, since SQLite compares times as text."""
    try:
        return moment.astimezone(UTC)
    except OverflowError:
        raise ValueError("the time is out of range") from None


_Time = Annotated[AwareDatetime, AfterValidator(_in_utc)]


class AuditQuery(BaseModel):
    """Which entries to list."""

    actor: str | None = Field(default=None, pattern=r"^[^\x00]*$", description="Only this actor's entries.")
    action: AuditAction | None = Field(default=None, description="Only the entries of this action.")
    study: str | None = Field(
        default=None, pattern="^[0-9a-f]{32}$", description="Only the entries that name this study's `id`."
    )
    since: _Time | None = Field(
        default=None, description="Only entries from this time on, such as `2027-01-01T00:00:00Z`."
    )
    until: _Time | None = Field(default=None, description="Only entries before this time.")
    before: int | None = Field(
        default=None, ge=1, le=2**53, description="The `next` of the previous answer, for older entries."
    )
    limit: int = Field(default=100, ge=1, le=1000, description="The most entries to give.")


class AuditEntryView(BaseModel):
    """One recorded action."""

    model_config = ConfigDict(from_attributes=True)

    id: int = Field(description="It rises with each entry.", examples=[812])
    at: datetime = Field(description="When it was done.")
    actor: str = Field(
        description="The key's name. `:dicom:` and an AE title is a sender by C-STORE, `:hl7` the RIS, and "
        "`:service` the service itself.",
        examples=["ward"],
    )
    action: AuditAction = Field(description="What was done.", examples=["open"])
    studies: list[str] = Field(
        description="The `id` of each study that was shown or changed.",
        examples=[["5f1d7a0c9b3e4d62a8c1f0e97b2d4a36"]],
    )
    detail: str = Field(
        description="For a change, the study's priority and state after it.", examples=["stat, read"]
    )


class AuditPage(BaseModel):
    """A part of the audit trail."""

    entries: list[AuditEntryView] = Field(description="The newest come first.")
    next: int | None = Field(
        description="Pass this as `before` for the older entries. It is null if there are none.",
        examples=[None],
    )
