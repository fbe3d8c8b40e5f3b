"""Scans that a gateway holds."""

from pydantic import BaseModel, Field


class SeriesSummary(BaseModel):
    series_uid: str | None
    description: str
    slices: int


class HeldScan(BaseModel):
    id: str
    expires_after_seconds: float = Field(description="Counted from its last use")
    series: list[SeriesSummary]
