"""Draws a lesion's outline on its sheet of views."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from contourpy import contour_generator
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

from mvcnet.geometry import PLANES, Array, Point
from mvcnet.reports.preview import png, view_box

_COLOUR = (255, 200, 0)
_ROUNDING_MM = 0.02
_SMOOTHING_PIXELS = 2  # or the line would show each slice as a step


@dataclass(frozen=True)
class SlicedOutline:
    """Closed polygons in LPS on parallel slices. One that lies inside another is a hole."""

    polygons: Sequence[Sequence[Point]]
    slice_step_mm: float

    def contains(self, points_lps_mm: Array) -> Array:
        """Tell for each point whether it is inside on the slice that is nearest to it."""
        rings = [np.array(polygon) for polygon in self.polygons]
        largest = max(rings, key=len)
        # Its rows are two directions in the slices' plane, and then their normal.
        frame = np.linalg.svd(largest - largest.mean(axis=0))[2]
        across, down, depth = np.moveaxis(points_lps_mm @ frame.T, -1, 0)
        ring_depths = np.array([ring.mean(axis=0) @ frame[2] for ring in rings])
        nearest = ring_depths[np.abs(depth[..., None] - ring_depths).argmin(axis=-1)]
        is_in_reach = np.abs(depth - nearest) <= self.slice_step_mm / 2 + _ROUNDING_MM
        inside = np.zeros(depth.shape, bool)
        for ring, ring_depth in zip(rings, ring_depths, strict=True):
            near = is_in_reach & (np.abs(nearest - ring_depth) < _ROUNDING_MM)
            if len(ring) >= 4:
                shape = shapely.Polygon(ring @ frame[:2].T)
                inside[near] ^= shapely.contains_xy(shape, across[near], down[near])
        return inside


def outlined_sheet(
    sheet_png: bytes,
    names: Sequence[str],
    center_lps_mm: Point,
    side_mm: float,
    outline: SlicedOutline,
) -> bytes:
    """Draw an outline on a `view_sheet` whose views have this centre and side."""
    sheet = Image.open(io.BytesIO(sheet_png)).convert("RGB")
    draw = ImageDraw.Draw(sheet)
    for index, name in enumerate(names):
        left, top, right, _ = view_box(index)
        steps_mm = ((np.arange(right - left) + 0.5) / (right - left) - 0.5) * side_mm
        across, down = (axis / np.linalg.norm(axis) for axis in PLANES[name])
        points = center_lps_mm + steps_mm[:, None] * across + steps_mm[:, None, None] * down
        shares = gaussian_filter(outline.contains(points).astype(float), _SMOOTHING_PIXELS)
        for line in contour_generator(z=shares, line_type="Separate").lines(0.5):
            draw.line(np.add(np.asarray(line), (left, top)).round().ravel().tolist(), _COLOUR)
    return png(sheet)


def first_view(sheet_png: bytes) -> bytes:
    """Cut the first view out of a `view_sheet`."""
    return png(Image.open(io.BytesIO(sheet_png)).crop(view_box(0)))
