"""The nine planes through a lesion, and the one function that cuts them."""

from functools import lru_cache
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, model_validator

from mvcnet.geometry.interpolation import AIR_HU
from mvcnet.geometry.points import Array
from mvcnet.geometry.region import Region, needed_diameter

_X, _Y, _Z = np.eye(3)
# The directions, in LPS, in which each view's columns and rows advance.
PLANES: dict[str, tuple[Array, Array]] = {
    "axial": (_X, _Y),
    "coronal": (_X, -_Z),
    "sagittal": (_Y, -_Z),
    "xy_plus": (_X + _Y, -_Z),
    "xy_minus": (_X - _Y, -_Z),
    "xz_plus": (_X + _Z, _Y),
    "xz_minus": (_X - _Z, _Y),
    "yz_plus": (_X, _Y + _Z),
    "yz_minus": (_X, _Y - _Z),
}


class ViewSpec(BaseModel):
    """Which views a model takes, and how large they are."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    names: tuple[str, ...] = tuple(PLANES)
    pixels: Annotated[int, Field(ge=8)]
    field_mm: PositiveFloat | None = Field(default=None, description="A fixed side")
    margin_mm: PositiveFloat | None = Field(
        default=None, description="Or a side of the diameter plus this"
    )
    visible_mm: PositiveFloat | None = Field(
        default=None,
        description="The side of the training cubes; whatever lies outside is shown as air",
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.field_mm is None) == (self.margin_mm is None):
            raise ValueError("give exactly one of field_mm and margin_mm")
        if not 2 <= len(self.names) == len(PLANES.keys() & self.names):
            raise ValueError(f"names must be two or more of {', '.join(PLANES)}, each once")
        return self

    def view_side_mm(self, diameter_mm: float | None) -> float:
        """The side of each view of a lesion of this diameter."""
        return self.field_mm or needed_diameter(diameter_mm) + (self.margin_mm or 0)

    def cube_side_mm(self, diameter_mm: float | None) -> float:
        """The side of the cube, along the patient's axes, that holds all that the model sees."""
        return min(self.view_side_mm(diameter_mm), self.visible_mm or np.inf)


def cut_views(region: Region, spec: ViewSpec, turn: Array | None = None) -> Array:
    """Cut a lesion's views from the original voxels, as HU in views x pixels x pixels. Training
    passes `turn`, a 3 x 3 matrix that is applied to the planes.
    """
    side_mm = float(spec.view_side_mm(region.diameter_mm))
    offsets = _unit_offsets(spec.names, spec.pixels) * side_mm
    if turn is not None:
        offsets = turn.astype(np.float32) @ offsets
    views = region.sample(offsets)
    if spec.visible_mm is not None:
        views[np.abs(offsets).max(axis=0) > spec.visible_mm / 2] = AIR_HU
    return views.reshape(len(spec.names), spec.pixels, spec.pixels)


@lru_cache(maxsize=128)
def _unit_offsets(names: tuple[str, ...], pixels: int) -> Array:
    """3 x points: every pixel's centre, for views of side 1 around the origin."""
    steps = (np.arange(pixels) + 0.5) / pixels - 0.5
    axes = np.array([PLANES[name] for name in names])
    across, down = (axes / np.linalg.norm(axes, axis=2, keepdims=True)).transpose(1, 2, 0)
    offsets = across[..., None, None] * steps + down[..., None, None] * steps[:, None]
    return np.asarray(offsets.reshape(3, -1), np.float32)
