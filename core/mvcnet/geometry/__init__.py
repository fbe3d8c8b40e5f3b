"""Where voxels lie in the patient: the grid, the Region around a lesion, and its views."""

from mvcnet.geometry.grid import (
    Array,
    Box,
    Grid,
    Point,
    as_point,
    format_point,
    is_sound,
    longest_chord,
)
from mvcnet.geometry.region import (
    AIR_HU,
    DENSEST_HU,
    MAX_DIAMETER_MM,
    SCAN_HASH_BYTES,
    Region,
    hash_scan,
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
    "Grid",
    "Point",
    "Region",
    "ViewSpec",
    "as_point",
    "cut_views",
    "format_point",
    "hash_scan",
    "is_sound",
    "longest_chord",
]
