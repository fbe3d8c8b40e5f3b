"""A site's own lesions."""

import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    field_validator,
)
from pydantic_core import from_json

from mvcnet.geometry import LpsPoint
from mvcnet.schema.inputs import Input, Source
from mvcnet.schema.measurements import Measurements

Status = Literal["searchable", "pending", "too_small", "abstained"]
Outcome = Literal["added", "present", "repaired", "erased", "conflicting"]


def _trimmed(text: str | None) -> str | None:
    return (text or "").strip() or None


def _parsed(value: Any) -> Any:
    """A form gives its lists as text. This parser refuses deep nesting with a ValueError."""
    return from_json(value) if isinstance(value, str) else value


_MaybeBlank = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
TrimmedText = Annotated[_MaybeBlank | None, AfterValidator(_trimmed)]


class Labelling(Input):
    """What a site says of a lesion in its library. A field that is left out stays as it is."""

    # Without an example, /docs would fill in placeholders, which would replace the real fields.
    model_config = ConfigDict(json_schema_extra={"examples": [{}]})

    label: TrimmedText = None
    patient_key: TrimmedText = Field(default=None, description="A pseudonym, never a name")
    lesion_id: TrimmedText = Field(default=None, description="The site's own id")
    metadata: dict[str, JsonValue] = Field(default={}, description="A JSON object of up to 16 KiB")

    @field_validator("metadata")
    @classmethod
    def _check_size(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if len(json.dumps(metadata, allow_nan=False, ensure_ascii=False).encode()) > 1 << 14:
            raise ValueError("it is larger than 16 KiB")
        return metadata

    @property
    def given(self) -> dict[str, Any]:
        """The fields that were given, and are not blank."""
        names = [name for name in Labelling.model_fields if name in self.model_fields_set]
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def contradicts(self, other: Labelling) -> bool:
        """Tell whether the two give different labels or patients, as one lesion cannot have."""
        pairs = (self.label, other.label), (self.patient_key, other.patient_key)
        return any(mine and theirs and mine != theirs for mine, theirs in pairs)


Labellings = Annotated[tuple[Labelling, ...], BeforeValidator(_parsed)]


class Addition(Labelling):
    """What a site says of the lesions that it adds in one request."""

    labellings: Labellings = Field(
        default=(),
        description="A JSON list with an object for each lesion, of its own label, patient_key, "
        "lesion_id and metadata. The fields for all lesions come before these",
    )

    def with_each(self, labellings: Iterable[Labelling]) -> Self:
        """Give each lesion a labelling of its own, unless the caller has."""
        return self.model_copy(update={"labellings": self.labellings or tuple(labellings)})


class Import(Input):
    """What a table says of the Regions that come with it."""

    labellings: Labellings = Field(description="As for adding: a JSON list, an object a region")
    restore_erased: bool = Field(default=False, description="Also add lesions that were erased")


class StoredLesion(BaseModel):
    """A lesion in the site's library."""

    id: str
    lesion_id: str | None = Field(default=None, description="The site's own id, if it gave one")
    label: str | None
    patient_key: str | None
    metadata: dict[str, JsonValue]
    center_lps_mm: LpsPoint
    diameter_mm: float | None = Field(description="As given; or else as measured, if it was")
    added_at: str
    status: Status = Field(description="For this model")
    reason: str | None = Field(default=None, description="Why this model cannot search for it")
    measured: Measurements | None = Field(default=None, description="Null if nothing was outlined")
    attributes: dict[str, float] | None = Field(default=None, description="As in a diagnosis")
    summary: str | None = Field(default=None, description="Its type and size, in words")
    picture: str


class StoredLesions(BaseModel):
    """One page of the library."""

    lesions: list[StoredLesion]
    next: int | None = Field(default=None, description="Pass as `after` for the next page")
    count: int = Field(description="How many lesions there are, on all pages")


class LesionFilter(Input):
    """Which of the library's lesions to list, and in what order."""

    label: TrimmedText = None
    patient_key: TrimmedText = None
    lesion_id: TrimmedText = Field(default=None, description="The site's own id")
    search: TrimmedText = Field(
        default=None, description="A part of the label, the patient key or either id, in any case"
    )
    order: Literal["oldest", "newest"] = "oldest"


class ImportedLesion(BaseModel):
    """What became of one Region of an import."""

    outcome: Outcome
    lesion: StoredLesion | None = Field(description="Null if it is erased or conflicting")


class ImportedLesions(BaseModel):
    """What became of an import's Regions, in their order."""

    lesions: list[ImportedLesion]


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
