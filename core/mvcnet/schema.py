"""What travels between the SDK and the gateway."""

import base64
import json
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    ValidationError,
    field_validator,
    model_validator,
)

from mvcnet.errors import explain, refusal
from mvcnet.grid import Array, Point

MAX_DIAMETER_MM = 500
CENTER_FIELDS = ("center_lps_mm", "center_ras_mm", "center_pixel", "center_voxel")

Coordinate = Annotated[float, Field(allow_inf_nan=False, gt=-1e6, lt=1e6)]
Center = tuple[Coordinate, Coordinate, Coordinate]
Diameter = Annotated[float, Field(allow_inf_nan=False, gt=0, le=MAX_DIAMETER_MM)]
Text = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Uid = Annotated[str, Field(max_length=64, pattern=r"^[0-9]+(\.[0-9]+)*$")]
Extra = Literal["preview", "evidence", "report"]
Source = Literal["reference", "site"]


class Input(BaseModel):
    """What a caller supplies. Building a wrong one raises a `RequestError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            code = "invalid_lesion" if isinstance(self, Lesion) else "invalid_request"
            raise refusal(code, explain(error)) from None


class Lesion(Input):
    """A lesion's longest diameter, and its centre in exactly one frame."""

    id: Text | None = Field(default=None, description="Echoed in the reply; 1, 2, … by default")
    diameter_mm: Diameter = Field(description="The longest diameter")
    center_lps_mm: Center | None = Field(default=None, description="DICOM patient coordinates")
    center_ras_mm: Center | None = Field(default=None, description="As in 3D Slicer and NIfTI")
    center_pixel: tuple[Coordinate, Coordinate] | None = Field(
        default=None, description="DICOM only: zero-based column and row on the named image"
    )
    center_voxel: Center | None = Field(
        default=None, description="Volume files only: the file's own zero-based index"
    )
    instance_number: int | None = Field(default=None, description="Names center_pixel's image")
    sop_instance_uid: Text | None = Field(default=None, description="Names center_pixel's image")
    frame_number: int | None = Field(
        default=None, ge=1, description="With center_pixel on a multi-frame image; from 1"
    )

    @model_validator(mode="after")
    def _check_frame(self) -> Self:
        if sum(getattr(self, name) is not None for name in CENTER_FIELDS) != 1:
            raise ValueError(f"Give the centre as exactly one of {', '.join(CENTER_FIELDS)}")
        names_image = (self.instance_number, self.sop_instance_uid, self.frame_number)
        if (self.center_pixel is None) != (names_image == (None, None, None)):
            raise ValueError(
                "center_pixel needs instance_number or sop_instance_uid; no other centre takes them"
            )
        return self


class Options(Input):
    """What a diagnosis returns beside the probabilities."""

    similar: int = Field(default=5, ge=0, le=100, description="How many similar lesions")
    include: tuple[Extra, ...] = Field(default=(), description="preview, evidence or report")
    similar_label: Text | None = Field(default=None, description="Only neighbours with this label")
    similar_source: Source | None = Field(default=None, description="Only reference or site ones")
    similar_min_diameter_mm: Diameter | None = None
    similar_max_diameter_mm: Diameter | None = None
    patient_key: Text | None = Field(
        default=None, description="A pseudonym; that patient's lesions are not offered as similar"
    )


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


class PacsRequest(Options):
    """A series in a PACS, with `lesions` or with the UID of a mark that is stored there."""

    study_uid: Uid
    series_uid: Uid
    lesions: tuple[Lesion, ...] = ()
    annotation_uid: Uid | None = Field(default=None, description="A SEG, RTSTRUCT or SR instance")
    diameter_mm: Diameter | None = Field(default=None, description="For marks that have no size")
    store_report: bool = Field(default=False, description="Send the report and key image back")

    @model_validator(mode="after")
    def _check_lesions(self) -> Self:
        if bool(self.lesions) == bool(self.annotation_uid):
            raise ValueError("Give either lesions or annotation_uid")
        return self


class Placement(BaseModel):
    """Where a lesion lies in its scan, in each frame that the scan has."""

    id: str
    center_lps_mm: Point
    diameter_mm: float
    center_pixel: tuple[float, float] | None = None
    center_voxel: Point | None = None
    instance_number: int | None = None
    sop_instance_uid: str | None = None
    frame_number: int | None = None


class Abstention(BaseModel):
    """Why the model does not apply."""

    code: str
    message: str


class View(BaseModel):
    name: str
    embedding: list[float]


class SimilarLesion(BaseModel):
    id: str
    similarity: float = Field(description="The cosine between the two search vectors")
    label: str | None
    diameter_mm: float
    rating: float | None = Field(default=None, description="The readers' mean rating")
    source: Source
    picture: str | None = Field(default=None, description="For a site's lesion: its views' address")


class ViewEvidence(BaseModel):
    name: str
    scores: dict[str, float] = Field(description="This view's term in each class's logit")
    heat_map: list[list[float]] = Field(
        description="By row and column: how far the view's support for the likeliest class falls "
        "when that patch is replaced by lung"
    )
    picture: str = Field(description="A PNG of the view, in base64")


class Evidence(BaseModel):
    """A class's logit is its base score plus its score in every view."""

    base_scores: dict[str, float] = Field(description="The bias and the diameter's term")
    views: list[ViewEvidence]


class LesionResult(Placement):
    label: str | None
    probabilities: dict[str, float] | None
    abstained: Abstention | None
    views: list[View]
    search_vector: list[float]
    similar: list[SimilarLesion]
    preview: str | None = Field(default=None, description="A PNG of the views, in base64")
    evidence: Evidence | None = None

    @property
    def embeddings(self) -> Array:
        """float32: views x embedding size."""
        return np.array([view.embedding for view in self.views], np.float32)


class ModelIdentity(BaseModel):
    name: str
    fingerprint: str


class ScanFacts(BaseModel):
    series_uid: str | None
    spacing_mm: Point = Field(description="Between columns, rows and slices")


class DicomFile(BaseModel):
    kind: Literal["report", "key_image"]
    sop_instance_uid: str
    data: str = Field(description="The file, in base64")

    def to_bytes(self) -> bytes:
        return base64.b64decode(self.data)


class Diagnosis(BaseModel):
    model: ModelIdentity
    scan: ScanFacts
    lesions: list[LesionResult]
    reports: list[DicomFile] = []


class StoredLesion(BaseModel):
    id: str
    label: str | None
    patient_key: str | None
    metadata: dict[str, JsonValue]
    center_lps_mm: Point
    diameter_mm: float
    added_at: str
    status: Literal["searchable", "pending", "too_small"] = Field(description="For this model")
    picture: str


class StoredLesions(BaseModel):
    lesions: list[StoredLesion]
    next: int | None = Field(default=None, description="Pass as `after` for the next page")


class SeriesSummary(BaseModel):
    series_uid: str | None
    description: str
    slices: int


class HeldScan(BaseModel):
    id: str
    expires_after_seconds: float = Field(description="Counted from its last use")
    series: list[SeriesSummary]


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    code: str = Field(description="Stable: programs may branch on it")
    detail: str = Field(description="The cause and the remedy")
