"""Which way a slice faces, and on which side of the patient a point lies."""

from typing import Literal

import numpy as np

from mvcnet.geometry import Array, Grid, LpsArray

_LETTERS = (("R", "L"), ("A", "P"), ("F", "H"))
_LEAST_FIELD_MM, _LEAST_DISTANCE_MM = 250, 25
_BODY_HU, _BONE_HU = -500, 300
_EVERY = 4  # pixels


def direction_letter(step_lps_mm: Array) -> str:
    """Name the direction in the patient that a step mostly takes: R, L, A, P, F or H."""
    axis = int(np.abs(step_lps_mm).argmax())
    return _LETTERS[axis][int(step_lps_mm[axis] > 0)]


def side_of(
    point_lps_mm: LpsArray, slice_hu: Array, grid: Grid, index: int
) -> Literal["left", "right"] | None:
    """Tell a point's side of the patient from its slice, or None where that is in doubt.

    The sign of x does not tell it, since a scanner's origin is not the patient's midline. The
    point must be well to one side of both the body's middle and its bones', in a wide axial field.
    """
    across_mm, down_mm, _ = grid.spacing_mm
    field_mm = min(across_mm * grid.columns, down_mm * grid.rows)
    if field_mm < _LEAST_FIELD_MM or abs(grid.normal[2]) < 0.8:
        return None
    distances_mm = []
    for least_hu in (_BODY_HU, _BONE_HU):
        rows, columns = np.nonzero(slice_hu[::_EVERY, ::_EVERY] > least_hu)
        if not len(rows):
            return None
        middle = grid.pixel_to_lps(index, _EVERY * columns.mean(), _EVERY * rows.mean())
        distances_mm.append(point_lps_mm[0] - middle[0])
    if min(distances_mm) > _LEAST_DISTANCE_MM:
        return "left"
    return "right" if max(distances_mm) < -_LEAST_DISTANCE_MM else None
