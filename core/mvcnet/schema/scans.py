"""Scans that a gateway holds."""

from pydantic import BaseModel, Field


class SeriesSummary(BaseModel):
    """One of the scans in an upload."""

    series_uid: str | None
    description: str
    slices: int


class HeldScan(BaseModel):
    """An upload that the gateway keeps for a while."""

    id: str
    expires_after_seconds: float = Field(description="Counted from its last use")
    series: list[SeriesSummary]
