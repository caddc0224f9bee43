"""The query and the answer of `/v1/deliveries`."""

from datetime import datetime

from pydantic import BaseModel, Field


class DeliveriesQuery(BaseModel):
    """Which page of the undelivered results to give."""

    limit: int = Field(50, ge=1, le=1000, description="The most results to give.", examples=[50])
    offset: int = Field(0, ge=0, le=10**9, description="How many results to skip.", examples=[0])


class UndeliveredResult(BaseModel):
    """One message that its destination has not taken yet."""

    id: int = Field(description="Its number, by which it can be given up.", examples=[1])
    study_id: str = Field(
        description="Its study's `id` in the worklist.", examples=["b16f9c52cddca4061bba6471034c2a52"]
    )
    kind: str = Field(
        description="`report`, `overlay` or `rejection` for the PACS; or `hl7`, `fhir` or `webhook`.",
        examples=["report"],
    )
    created_at: datetime = Field(description="When it was queued.")
    due_at: datetime = Field(description="When it may next be tried.")
    attempts: int = Field(description="How often it has been tried in vain.", examples=[3])
    last_error: str | None = Field(
        description="Why the last attempt failed.", examples=["The PACS answered 503."]
    )


class UndeliveredPage(BaseModel):
    """A page of the results that are waiting."""

    total: int = Field(description="How many are waiting in all.", examples=[2])
    failing: int = Field(description="How many of them have been tried in vain.", examples=[1])
    results: list[UndeliveredResult] = Field(description="Those that have failed most come first.")
