"""The connected parts of polygons on parallel planes, with their holes taken out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from mvcnet.geometry import Array, Grid, longest_chord
from mvcnet.marks.shapes import parts as rules
from mvcnet.marks.shapes.drawn import Shape
from mvcnet.marks.shapes.parts import Part

_LEAST_AREA_MM2 = 1e-6
# Rounded coordinates tip a small polygon a little, so its own normal need only be close.
_STACK_COSINE = 0.95
# A polygon is a hole where this much of it is filled already.
_HOLE_SHARE = 0.9
# Contours through the centres of two voxels that meet at a corner are about this far apart.
_TOUCHING_MM = 1.0
_SLIT_MM = 4.0


@dataclass(frozen=True, eq=False)
class _Piece:
    """A connected area on one plane."""

    area: Any  # a shapely Polygon, along the stack's first two axes
    plane: int
    depth_mm: float
    thickness_mm: float


def parallel_stacks(polygons: Sequence[Shape]) -> Iterator[list[Shape]]:
    """Group polygons by the direction of their planes, beginning with the largest polygon's."""
    vectors = np.array([_area_vector(shape.points) for shape in polygons])
    areas_mm2 = np.linalg.norm(vectors, axis=1)
    left = np.argsort(-areas_mm2, kind="stable")
    while len(left):
        normal = _plane_axes(polygons[int(left[0])].points)[2]
        is_parallel = np.abs(vectors[left] @ normal) >= _STACK_COSINE * areas_mm2[left]
        is_parallel |= areas_mm2[left] < _LEAST_AREA_MM2
        is_parallel[0] = True
        yield [polygons[index] for index in left[is_parallel].tolist()]
        left = left[~is_parallel]


def stack_parts(stack: Sequence[Shape], grid: Grid) -> list[Part]:
    """Measure each connected part of parallel polygons, of which the first is the largest."""
    try:
        return _stack_parts(stack, grid)
    except shapely.errors.ShapelyError as error:
        raise rules.unusable("Its outlines are too tangled to be filled.") from error


def _stack_parts(stack: Sequence[Shape], grid: Grid) -> list[Part]:
    axes = _stack_axes(stack[0].points, grid)
    drawn_depths_mm = np.array([shape.points.mean(axis=0) @ axes[2] for shape in stack])
    depths_mm, plane_of = rules.planes_at(drawn_depths_mm)
    widest_mm = longest_chord(stack[0].points)
    thicknesses_mm = rules.plane_thicknesses_mm(depths_mm, axes[2], grid, None, widest_mm / 3)
    pieces = []
    for plane, (depth_mm, thickness_mm) in enumerate(zip(depths_mm, thicknesses_mm, strict=True)):
        on_plane = [stack[index] for index in np.flatnonzero(plane_of == plane).tolist()]
        pieces += [_Piece(area, plane, depth_mm, thickness_mm) for area in _filled(on_plane, axes)]
    if not pieces:  # they enclose nothing, as a line that is drawn there and back
        return [Part(stack[0].points.mean(axis=0), widest_mm or None)]
    links = _links(pieces, rules.touches_next(depths_mm, thicknesses_mm))
    are_boxes = all(map(_is_box, stack))
    groups = rules.connected_groups(len(pieces), links)
    grouped = [[pieces[index] for index in group] for group in groups]
    parts = rules.without_specks([_part(group, axes, are_boxes, grid) for group in grouped])
    is_solid = stack[0].kind in ("contour", "xor_contour") or (len(depths_mm) > 1 and not are_boxes)
    return parts if is_solid else [replace(part, volume_mm3=None, height_mm=0) for part in parts]


def _area_vector(points: Array) -> Array:
    spokes = points - points.mean(axis=0)
    return np.asarray(np.cross(spokes, np.roll(spokes, -1, axis=0)).sum(axis=0) / 2)


def _plane_axes(points: Array) -> Array:
    """3 x 3: two directions in the plane that fits some points best, and its normal."""
    centered = points - points.mean(axis=0)
    return np.asarray(np.linalg.eigh(centered.T @ centered).eigenvectors.T[::-1])


def _stack_axes(points: Array, grid: Grid) -> Array:
    """The scan's own axes are exact, so they are taken where the points lie along its slices."""
    if np.ptp(points @ grid.normal) > 2 * rules.SAME_PLANE_MM:
        return _plane_axes(points)
    across = grid.pixel_steps_lps_mm[0] / grid.spacing_mm[0]
    return np.array([across, np.cross(grid.normal, across), grid.normal])


def _filled(shapes: Sequence[Shape], axes: Array) -> list[Any]:
    """Fill one plane's polygons. One inside another is a hole, and one inside that an island."""
    rules.check_part_count(len(shapes))
    areas = [shapely.make_valid(shapely.Polygon(shape.points @ axes[:2].T)) for shape in shapes]
    areas = [shapely.normalize(shapely.MultiPolygon(_polygons_in(area))) for area in areas]
    always_cancel = shapes[0].kind == "xor_contour"
    filled: Any = shapely.Polygon()
    for area in sorted(dict.fromkeys(areas), key=lambda area: -area.area):
        if always_cancel:
            filled = filled.symmetric_difference(area)
        elif filled.intersection(area).area > _HOLE_SHARE * area.area:
            filled = filled.difference(area)
        else:
            filled = filled.union(area)
    return _polygons_in(filled)


def _polygons_in(geometry: Any) -> list[Any]:
    members = shapely.get_parts(shapely.get_parts(geometry))
    return [member for member in members if member.area > _LEAST_AREA_MM2]


def _links(pieces: Sequence[_Piece], touches_next: Array) -> Array:
    """2 x n: the pieces that touch, on one plane or on two that follow each other."""
    areas = np.array([piece.area for piece in pieces])
    planes = np.array([piece.plane for piece in pieces])
    links = []
    for plane in np.unique(planes):
        here = np.flatnonzero(planes == plane)
        tree = shapely.STRtree(areas[here])
        links.append(here[tree.query(areas[here], "intersects")])
        if plane < len(touches_next) and touches_next[plane]:
            above = np.flatnonzero(planes == plane + 1)
            of_above, of_here = tree.query(areas[above], "dwithin", _TOUCHING_MM)
            links.append(np.array([above[of_above], here[of_here]]))
    return np.hstack(links)


def _is_box(shape: Shape) -> bool:
    is_closed = np.array_equal(shape.points[0], shape.points[-1])
    corners = shape.points[:-1] if is_closed else shape.points
    if shape.kind != "outline" or len(corners) != 4:
        return False
    # A rectangle's corners are all equally far from their middle, and opposite ones balance.
    spokes = corners - corners.mean(axis=0)
    lengths = np.linalg.norm(spokes, axis=1)
    return bool(max(np.ptp(lengths), np.linalg.norm(spokes[0] + spokes[2])) < 0.01 * lengths.max())


def _part(pieces: Sequence[_Piece], axes: Array, are_boxes: bool, grid: Grid) -> Part:
    volumes_mm3 = np.array([piece.area.area * piece.thickness_mm for piece in pieces])
    centroids = [(*piece.area.centroid.coords[0], piece.depth_mm) for piece in pieces]
    centroid = np.average(centroids, axis=0, weights=volumes_mm3)
    by_plane: dict[int, list[Any]] = {}
    for piece in pieces:
        by_plane.setdefault(piece.plane, []).append(piece.area)
    sections = [shapely.MultiPolygon(areas) for areas in by_plane.values()]
    diameter_mm = max(map(_longer_side_mm if are_boxes else _longest_mm, sections))
    section_mm2 = max(section.area for section in sections)
    return Part(
        _inside(centroid, pieces) @ axes,
        diameter_mm,
        float(volumes_mm3.sum()),
        pieces[-1].depth_mm - pieces[0].depth_mm + pieces[0].thickness_mm,
        rules.is_tiny(section_mm2, diameter_mm, volumes_mm3.sum(), grid.spacing_mm[0]),
    )


def _longest_mm(section: Any) -> float:
    return longest_chord(shapely.get_coordinates(section.convex_hull))


def _longer_side_mm(section: Any) -> float:
    corners = shapely.get_coordinates(shapely.oriented_envelope(section))
    return float(np.linalg.norm(np.diff(corners, axis=0), axis=1).max())


def _surrounds(area: Any, point: Any) -> bool:
    """Some writers open each cavity by a slit, since planning systems cannot read holes."""
    cavities = [shapely.Polygon(rim) for rim in area.buffer(_SLIT_MM / 2).interiors]
    is_in_cavity = any(cavity.distance(point) <= _SLIT_MM / 2 for cavity in cavities)
    return is_in_cavity or bool(shapely.Polygon(area.exterior).intersects(point))


def _inside(centroid: Array, pieces: Sequence[_Piece]) -> Array:
    """The centroid, if it is in the part or in its cavity; else the nearest point well inside."""
    nearest_plane = min(pieces, key=lambda piece: abs(piece.depth_mm - centroid[2])).plane
    point = shapely.Point(centroid[:2])
    if any(_surrounds(piece.area, point) for piece in pieces if piece.plane == nearest_plane):
        return centroid
    deepest_mm = max(shapely.maximum_inscribed_circle(piece.area).length for piece in pieces)
    candidates = []
    for piece in pieces:
        core = piece.area.buffer(-rules.well_inside_mm(deepest_mm))
        if not core.is_empty:
            candidates.append((*shapely.shortest_line(core, point).coords[0], piece.depth_mm))
    return np.array(min(candidates, key=lambda at: np.linalg.norm(at - centroid), default=centroid))
