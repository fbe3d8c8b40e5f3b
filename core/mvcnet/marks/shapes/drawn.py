"""Drawn shapes, and the lesions that they mark."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mvcnet.geometry import Array, Grid, longest_chord
from mvcnet.marks.shapes.parts import Part, check_part_count, connected_groups

# An outline may be a box around its lesion; a curve and a contour follow the lesion's edge.
# A contour stands for its whole slice. Where XOR contours overlap, they cancel.
Kind = Literal["point", "line", "circle", "ellipse", "outline", "curve", "contour", "xor_contour"]
_ENCLOSING = ("outline", "curve", "contour", "xor_contour")
OPEN_CURVE = "It is an open curve, which encloses no lesion."


@dataclass(frozen=True, eq=False)
class Shape:
    """One drawn figure. A circle is its centre and a point on it; an ellipse, its axes' ends."""

    kind: Kind
    points: Array  # LPS mm; or, on an image, zero-based columns and rows
    sop_instance_uid: str | None = None
    frame_number: int | None = None

    def __post_init__(self) -> None:
        is_paired = self.kind == "point" or self.encloses or len(self.points) % 2 == 0
        if not (len(self.points) and is_paired and np.abs(self.points).max() < 1e6):
            raise ValueError("a shape has the wrong points")

    @property
    def encloses(self) -> bool:
        """Whether the shape is a polygon around an area."""
        return self.kind in _ENCLOSING


def kind_by_count(points: Array, polygon: Kind) -> Kind:
    """Tell what a plain run of points is: one is a point, two a line, and more a `polygon`."""
    if len(points) > 2:
        return polygon
    return "line" if len(points) == 2 else "point"


def is_open(points: Array) -> bool:
    """Tell whether a curve ends too far from its start to be an outline drawn by hand."""
    return len(points) > 2 and math.dist(points[0], points[-1]) > longest_chord(points) / 2


def shape_parts(shapes: Sequence[Shape], grid: Grid) -> list[Part]:
    """Find the separate lesions among one mark's shapes, which are in LPS.

    Shapes that overlap, such as a long and a short axis, mark one lesion. Polygons count before
    other figures, and points only where nothing has a size.
    """
    parts: list[Part] = []
    polygons = [shape for shape in shapes if shape.encloses]
    if polygons:
        from mvcnet.marks.shapes.polygons import parallel_stacks, stack_parts

        for stack in parallel_stacks(polygons):
            parts += _apart_from(parts, stack_parts(stack, grid))
    check_part_count(len(shapes) - len(polygons))
    figures = [_figure(shape) for shape in shapes if not shape.encloses]
    parts += _apart_from(parts, _merged([figure for figure in figures if figure.diameter_mm]))
    return parts or _merged(figures)


def _figure(shape: Shape) -> Part:
    points = shape.points
    if shape.kind == "point":  # an arrow's tip comes first
        return Part(points[0])
    if shape.kind == "circle":
        return Part(points[0], 2 * math.dist(points[0], points[1]) or None)
    axes_mm = np.linalg.norm(points[::2] - points[1::2], axis=1)
    return Part(points.mean(axis=0), float(axes_mm.max()) or None)


def _overlaps(these: Sequence[Part], those: Sequence[Part]) -> Array:
    """For each pair of parts, whether the balls around them meet."""
    parts = [*these, *those]
    centers = np.reshape([part.center_lps_mm for part in parts], (-1, 3))
    radii_mm = np.array([max(part.diameter_mm or 0, part.height_mm) / 2 for part in parts])
    count = len(these)
    distances_mm = np.linalg.norm(centers[:count, None] - centers[count:], axis=2)
    return np.asarray(distances_mm <= radii_mm[:count, None] + radii_mm[count:])


def _apart_from(known: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    is_new = _overlaps(others, known).sum(axis=1) == 0
    return [others[index] for index in np.flatnonzero(is_new).tolist()]


def _merged(figures: Sequence[Part]) -> list[Part]:
    """Of figures that overlap, the largest counts. Equals on several slices give their middle."""
    if len(figures) < 2:
        return list(figures)
    parts = []
    for group in connected_groups(len(figures), np.argwhere(_overlaps(figures, figures)).T):
        sizes_mm = np.array([figures[index].diameter_mm or 0 for index in group])
        largest = group[sizes_mm >= 0.99 * sizes_mm.max()]
        center = np.mean([figures[index].center_lps_mm for index in largest], axis=0)
        parts.append(Part(center, float(sizes_mm.max()) or None))
    return sorted(parts, key=lambda part: -(part.diameter_mm or 0))
