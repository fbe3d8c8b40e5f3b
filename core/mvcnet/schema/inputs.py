"""What a caller supplies: lesions and options."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from mvcnet.errors import Code, explain, refusal
from mvcnet.geometry import MAX_DIAMETER_MM

CENTER_FIELDS = ("center_lps_mm", "center_ras_mm", "center_pixel", "center_voxel")

Coordinate = Annotated[float, Field(allow_inf_nan=False, gt=-1e6, lt=1e6)]
Center = tuple[Coordinate, Coordinate, Coordinate]
Diameter = Annotated[float, Field(allow_inf_nan=False, gt=0, le=MAX_DIAMETER_MM)]
Text = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Uid = Annotated[str, Field(max_length=64, pattern=r"^[0-9]+(\.[0-9]+)*$")]
Extra = Literal["preview", "evidence", "report", "outline"]
Source = Literal["reference", "site"]


def _listed(names: object) -> object:
    return [names] if isinstance(names, str) else names


class Input(BaseModel):
    """What a caller supplies. Building a wrong one raises a `RequestError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            code = Code.INVALID_LESION if isinstance(self, Lesion) else Code.INVALID_REQUEST
            raise refusal(code, explain(error)) from None


class Lesion(Input):
    """A point in a lesion, in exactly one frame, and its longest diameter if that is known."""

    id: Text | None = Field(default=None, description="Echoed in the reply; 1, 2, … by default")
    diameter_mm: Diameter | None = Field(
        default=None, description="The longest diameter; a model with an outliner needs none"
    )
    center_lps_mm: Center | None = Field(default=None, description="DICOM patient coordinates")
    center_ras_mm: Center | None = Field(default=None, description="As in 3D Slicer and NIfTI")
    center_pixel: tuple[Coordinate, Coordinate] | None = Field(
        default=None, description="DICOM only: zero-based column and row on the named image"
    )
    center_voxel: Center | None = Field(
        default=None, description="Volumes only: the file's or the array's own zero-based index"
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


class MarkChoice(Input):
    """Which of the annotations' marks are the lesions."""

    mark_names: tuple[Annotated[Text, Field(pattern=r"\S")], ...] = Field(
        default=(), max_length=64, description="Only the marks of these names, one a field"
    )

    _listed_names = field_validator("mark_names", mode="before")(_listed)

    def check_marks_given(self, has_marks: bool) -> None:
        """Refuse names that have no marks to pick from, since they would be ignored."""
        if self.mark_names and not has_marks:
            raise refusal(Code.INVALID_REQUEST, "mark_names picks among annotations. Give some.")


class Options(Input):
    """What a diagnosis returns beside the probabilities."""

    similar: int = Field(default=5, ge=0, le=100, description="How many similar lesions")
    include: tuple[Extra, ...] = Field(
        default=(), description="preview, evidence, report or outline"
    )
    similar_label: Text | None = Field(default=None, description="Only neighbours with this label")
    similar_source: Source | None = Field(default=None, description="Only reference or site ones")
    similar_min_diameter_mm: Diameter | None = None
    similar_max_diameter_mm: Diameter | None = None
    patient_key: Text | None = Field(
        default=None, description="A pseudonym; that patient's lesions are not offered as similar"
    )

    _listed_extras = field_validator("include", mode="before")(_listed)
