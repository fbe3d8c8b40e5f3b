"""The coded concepts by which a model's findings are named in DICOM."""

from pydantic import BaseModel, ConfigDict, Field

# DICOM's strings hold no control character, and a backslash would part two values (PS3.5, 6.2).
_ONE_VALUE = r"^[^\\\x00-\x1f\x7f]*[^\\\x00-\x20\x7f]$"


class Coded(BaseModel):
    """A concept of a terminology such as SNOMED CT, within the lengths that DICOM allows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    value: str = Field(pattern=_ONE_VALUE, max_length=64, description="Such as 27925004")
    scheme: str = Field(pattern=_ONE_VALUE, max_length=16, description="Such as SCT")
    meaning: str = Field(pattern=_ONE_VALUE, max_length=64, description="Such as Nodule")


LESION = Coded(value="52988006", scheme="SCT", meaning="Lesion")
NODULE = Coded(value="27925004", scheme="SCT", meaning="Nodule")
LUNG = Coded(value="39607008", scheme="SCT", meaning="Lung")
