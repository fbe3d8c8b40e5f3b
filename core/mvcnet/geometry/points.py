"""Points, under names that say which frame they are in."""

from typing import Annotated, Any

from numpy.typing import NDArray

type Array = NDArray[Any]
Point = tuple[float, float, float]

LpsPoint = Annotated[Point, "mm towards the patient's left, back and head, as in DICOM"]
VoxelPoint = Annotated[Point, "a volume file's own zero-based index"]
PixelPoint = Annotated[tuple[float, float], "zero-based column and row on one image"]
LpsArray = Annotated[Array, "as LpsPoint: one point, or one in each row"]
PixelArray = Annotated[Array, "as PixelPoint"]


def as_point(values: Array) -> Point:
    """Turn an array of three numbers into plain floats."""
    x, y, z = map(float, values)
    return x, y, z


def format_point(values: Array | Point) -> str:
    """Write a point for a message, as in (72.0, 77.3, -191.1)."""
    return "(" + ", ".join(f"{value:.1f}" for value in values) + ")"
