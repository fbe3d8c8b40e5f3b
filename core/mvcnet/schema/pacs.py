"""A request to diagnose a series that is in a PACS."""

from typing import Self

from pydantic import ConfigDict, Field, JsonValue, model_validator

from mvcnet.schema.inputs import Diameter, Lesion, MarkChoice, Options, Uid

# It names no real series and stores nothing. Without it, /docs would set every field at random.
_EXAMPLE: JsonValue = {
    "study_uid": "2.25.1",
    "series_uid": "2.25.2",
    "lesions": [{"center_lps_mm": [72.0, 77.3, -191.1]}],
    "store_report": False,
}


class PacsRequest(MarkChoice, Options):
    """A series in a PACS, with `lesions` or with the UID of a mark that is stored there."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    study_uid: Uid
    series_uid: Uid
    lesions: tuple[Lesion, ...] = ()
    annotation_uid: Uid | None = Field(default=None, description="A SEG, RTSTRUCT or SR instance")
    diameter_mm: Diameter | None = Field(default=None, description="For marks that have no size")
    store_report: bool = Field(default=False, description="Send the DICOM reports back")

    @model_validator(mode="after")
    def _check_lesions(self) -> Self:
        if bool(self.lesions) == bool(self.annotation_uid):
            raise ValueError("Give either lesions or annotation_uid")
        self.check_marks_given(self.annotation_uid is not None)
        return self
