"""Where voxels lie in the patient: the grid, the Region around a lesion, and its views."""

from mvcnet.geometry.grid import Box, Grid, is_sound, longest_chord
from mvcnet.geometry.interpolation import AIR_HU, interpolate, interpolate_lattice
from mvcnet.geometry.points import (
    Array,
    LpsArray,
    LpsPoint,
    PixelPoint,
    Point,
    VoxelPoint,
    as_point,
    format_point,
)
from mvcnet.geometry.region import (
    DENSEST_HU,
    MAX_DIAMETER_MM,
    SCAN_HASH_BYTES,
    CubeSide,
    Region,
    hash_scan,
    needed_diameter,
)
from mvcnet.geometry.views import PLANES, ViewSpec, cut_views

__all__ = [
    "AIR_HU",
    "DENSEST_HU",
    "MAX_DIAMETER_MM",
    "PLANES",
    "SCAN_HASH_BYTES",
    "Array",
    "Box",
    "CubeSide",
    "Grid",
    "LpsArray",
    "LpsPoint",
    "PixelPoint",
    "Point",
    "Region",
    "ViewSpec",
    "VoxelPoint",
    "as_point",
    "cut_views",
    "format_point",
    "hash_scan",
    "interpolate",
    "interpolate_lattice",
    "is_sound",
    "longest_chord",
    "needed_diameter",
]
