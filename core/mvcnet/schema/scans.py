"""Scans that a gateway holds."""

from pydantic import BaseModel, Field


class SeriesSummary(BaseModel):
    """One of the scans in an upload."""

    series_uid: str | None
    description: str
    slices: int
    series_number: str | None = None
    patient_name: str | None = Field(default=None, description="As DICOM writes it")
    patient_id: str | None = None
    study_date: str | None = Field(default=None, description="As DICOM writes it: YYYYMMDD")
    file_name: str | None = Field(default=None, description="Of a volume")


class HeldScan(BaseModel):
    """An upload that the gateway keeps for a while."""

    id: str
    expires_after_seconds: float = Field(description="Counted from its last use")
    series: list[SeriesSummary]
    mark_files: list[str] = Field(default=[], description="Those that `with_marks` set aside")
