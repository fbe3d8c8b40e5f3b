"""The centre and the longest diameter of drawn shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mvcnet.geometry import Array, longest_chord

Kind = Literal["point", "line", "circle", "ellipse", "outline"]


@dataclass(frozen=True, eq=False)
class Shape:
    """One drawn figure. A circle is its centre and a point on it; an ellipse, its axes' ends."""

    kind: Kind
    points: Array  # LPS mm; or, on an image, zero-based columns and rows
    sop_instance_uid: str | None = None
    frame_number: int | None = None

    def __post_init__(self) -> None:
        is_paired = self.kind in ("point", "outline") or len(self.points) % 2 == 0
        if not (len(self.points) and is_paired and np.abs(self.points).max() < 1e6):
            raise ValueError("a shape has the wrong points")


def kind_by_count(points: Array) -> Kind:
    """Tell what a plain run of points is: one is a point, two a line, and more an outline."""
    return "outline" if len(points) > 2 else "line" if len(points) == 2 else "point"


def center_and_diameter(shapes: Sequence[Shape]) -> tuple[Array, float | None]:
    """Find the centre and the longest diameter of the shapes that make up one mark.

    Outlines on several slices are weighed by area. Of other shapes, the largest counts.
    """
    outlines = [shape.points for shape in shapes if shape.kind == "outline"]
    if outlines:
        centers, areas = zip(*map(_centroid_and_area, outlines), strict=True)
        return np.average(centers, axis=0, weights=areas), max(map(longest_chord, outlines))
    center, size = max(map(_center_and_size, shapes), key=lambda found: found[1])
    return center, size or None


def _center_and_size(shape: Shape) -> tuple[Array, float]:
    points = shape.points
    if shape.kind == "point":  # an arrow's tip comes first
        return points[0], 0
    if shape.kind == "circle":
        return points[0], 2 * float(np.linalg.norm(points[1] - points[0]))
    return points.mean(axis=0), float(np.linalg.norm(points[::2] - points[1::2], axis=1).max())


def _centroid_and_area(outline: Array) -> tuple[Array, float]:
    middle = outline.mean(axis=0)
    spokes = outline - middle
    following = np.roll(spokes, -1, axis=0)
    triangles = np.cross(spokes, following) / 2
    total = triangles.sum(axis=0)
    area = float(np.linalg.norm(total))
    if area < 1e-6:
        return middle, 1e-6
    return middle + (triangles @ total / area**2) @ (spokes + following) / 3, area
