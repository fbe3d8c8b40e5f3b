"""Axial, coronal and sagittal slices of a held scan, for the viewer."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from mvcnet.geometry import (
    AIR_HU,
    PLANES,
    Array,
    Box,
    LpsPoint,
    Point,
    as_point,
    hash_scan,
    interpolate,
)
from mvcnet.saving import replacing
from mvcnet.scan import Scan
from mvcnet_server.uploads.held_scans import HeldScans
from mvcnet_server.uploads.scratch import locked

Plane = Literal["axial", "coronal", "sagittal"]

_MOST_PIXELS = 768
_VOXELS_AT_ONCE = 1 << 24
# Differences between neighbouring voxels must fit in 16 bits.
_DENSEST_HU = 30_000


class ScanGeometry(BaseModel):
    """A lattice along the patient's axes. A slice's first pixel is at its top left."""

    low_lps_mm: LpsPoint
    high_lps_mm: LpsPoint
    step_mm: Point = Field(description="From one slice to the next, along x, y and z")
    pixel_mm: float
    size: tuple[int, int, int] = Field(description="Pixels along x, y and z")


def geometry_of(scan: Scan) -> ScanGeometry:
    """Choose the lattice on which the viewer shows a scan."""
    grid = scan.grid
    low, high = grid.bounds_lps_mm()
    steps = np.vstack([grid.pixel_steps_lps_mm, grid.normal * grid.spacing_mm[2]])
    pixel_mm = max(min(grid.spacing_mm[:2]), float((high - low).max()) / _MOST_PIXELS)
    x, y, z = (round(extent / pixel_mm) + 1 for extent in high - low)
    return ScanGeometry(
        low_lps_mm=as_point(low),
        high_lps_mm=as_point(high),
        step_mm=as_point(np.abs(steps).max(axis=0)),
        pixel_mm=pixel_mm,
        size=(x, y, z),
    )


def cut_slice(
    held: HeldScans, scan_id: str, series_uid: str | None, plane: Plane, position_mm: float
) -> Array:
    """Cut one slice as int16 HU, rows x columns, in the directions of the view of that name."""
    scan = held.scan(scan_id, series_uid)
    geometry = geometry_of(scan)
    across, down = PLANES[plane]
    corner = np.where(across + down < 0, geometry.high_lps_mm, geometry.low_lps_mm)
    corner[across + down == 0] = position_mm
    columns, rows = _steps_along(across, geometry), _steps_along(down, geometry)
    offsets = (rows[:, :, None] + columns[:, None, :]).reshape(3, -1)
    values = interpolate(scan.grid, _decoded(held, scan_id, scan), corner, offsets)
    return np.asarray(values.round().astype("<i2").reshape(rows.shape[1], columns.shape[1]))


def _steps_along(axis: Array, geometry: ScanGeometry) -> Array:
    """3 x pixels: the offset of each pixel along one of the patient's axes."""
    count = int(np.abs(axis) @ geometry.size)
    return np.asarray(axis[:, None] * np.arange(count) * geometry.pixel_mm, np.float32)


def _decoded(held: HeldScans, scan_id: str, scan: Scan) -> Array:
    """The whole scan, decoded once by whichever worker is asked first."""
    folder = held.folder(scan_id)
    path = folder / f"{hash_scan(scan.series_uid or '').hex()}.int16"
    slices, rows, columns = shape = scan.grid.shape
    with locked(folder):
        if not path.exists():
            held.make_room(folder, 2 * math.prod(shape))
            step = max(1, _VOXELS_AT_ONCE // (rows * columns))
            with replacing(path) as partial, partial.open("wb") as file:
                for start in range(0, slices, step):
                    some = slice(start, min(start + step, slices))
                    (voxels_hu,) = scan.read([Box(some, slice(0, rows), slice(0, columns))])
                    file.write(np.clip(voxels_hu, AIR_HU, _DENSEST_HU).astype(np.int16).data)
    return np.asarray(np.memmap(path, np.int16, "r", shape=shape))
