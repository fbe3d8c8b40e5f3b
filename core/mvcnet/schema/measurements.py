"""The size and density of an outlined lesion."""

from pydantic import BaseModel, Field

from mvcnet.geometry import LpsPoint


class Measurements(BaseModel):
    """What the model measured of the lesion that it outlined."""

    center_lps_mm: LpsPoint = Field(description="The centroid")
    diameter_mm: float = Field(description="The longest in an axial plane")
    short_axis_mm: float = Field(description="The width across that diameter, in its plane")
    volume_mm3: float
    mean_hu: float
