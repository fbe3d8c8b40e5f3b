"""A site's own lesions."""

import json
from typing import Literal

from pydantic import BaseModel, Field, JsonValue, field_validator

from mvcnet.geometry import LpsPoint
from mvcnet.schema.inputs import Input, Source, Text


class Labelling(Input):
    """What a site says of a lesion in its library. A field that is left out stays as it is."""

    label: Text | None = None
    patient_key: Text | None = Field(default=None, description="A pseudonym, never a name")
    metadata: dict[str, JsonValue] = Field(default={}, description="A JSON object of up to 16 KiB")

    @field_validator("metadata")
    @classmethod
    def _check_size(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if len(json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()) > 1 << 14:
            raise ValueError("it is larger than 16 KiB")
        return metadata


class StoredLesion(BaseModel):
    """A lesion in the site's library."""

    id: str
    lesion_id: str | None = Field(default=None, description="The site's own id, if it gave one")
    label: str | None
    patient_key: str | None
    metadata: dict[str, JsonValue]
    center_lps_mm: LpsPoint
    diameter_mm: float
    added_at: str
    status: Literal["searchable", "pending", "too_small"] = Field(description="For this model")
    picture: str


class StoredLesions(BaseModel):
    """One page of the library."""

    lesions: list[StoredLesion]
    next: int | None = Field(default=None, description="Pass as `after` for the next page")


class SimilarLesion(BaseModel):
    """A neighbour from the model's reference lesions or the site's library."""

    id: str
    lesion_id: str | None = Field(default=None, description="The site's own id, if it gave one")
    similarity: float = Field(description="The cosine between the two search vectors")
    label: str | None
    diameter_mm: float
    rating: float | None = Field(default=None, description="The readers' mean rating")
    source: Source
    picture: str | None = Field(default=None, description="The address of its views")
