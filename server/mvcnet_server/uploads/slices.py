"""Axial, coronal and sagittal slices of a held scan, for the viewer."""

import math
from collections.abc import Iterator
from typing import IO, Literal

import numpy as np
from pydantic import BaseModel, Field

from mvcnet.errors import Code, MvcnetError
from mvcnet.geometry import (
    AIR_HU,
    PLANES,
    Array,
    Box,
    LpsPoint,
    Point,
    as_point,
    hash_scan,
    interpolate_lattice,
)
from mvcnet.saving import replacing
from mvcnet.scan import Scan
from mvcnet.scan.dicom import DicomScan
from mvcnet_server.uploads.held_scans import HeldScans
from mvcnet_server.uploads.scratch import locked

Plane = Literal["axial", "coronal", "sagittal"]

_MOST_PIXELS = 768
_VOXELS_AT_ONCE = 1 << 24
# Differences between neighbouring voxels must fit in 16 bits.
_DENSEST_HU = 30_000
NO_IMAGE = -32768
_ON_A_SLICE_MM = 0.02
_SUSPECT_STEP_RATIO = 1.5


class Stack(BaseModel):
    """The scan's own slices, in order of depth."""

    normal_lps: Point
    depths_mm: list[float] = Field(description="Each slice's place along the normal")
    numbered_by: Literal["instance", "frame", "index"]
    numbers: list[int | None] = Field(description="Each one's number, or a volume's index from 0")
    gaps: list[int] = Field(description="The places in these lists after which images are missing")


class Lattice(BaseModel):
    """A lattice along the patient's axes. A slice's first pixel is at its top left."""

    low_lps_mm: LpsPoint
    high_lps_mm: LpsPoint
    step_mm: Point = Field(description="From one slice to the next, along x, y and z")
    pixel_mm: float
    size: tuple[int, int, int] = Field(description="Pixels along x, y and z")


class ScanGeometry(Lattice):
    """The lattice on which a scan is shown, and the slices that it was made of."""

    stack: Stack


def geometry_of(scan: Scan) -> ScanGeometry:
    """Describe a scan for the viewer, without decoding it."""
    return ScanGeometry(**dict(_lattice_of(scan)), stack=_stack_of(scan))


def _stack_of(scan: Scan) -> Stack:
    numbered_by: Literal["instance", "frame", "index"] = "index"
    numbers: list[int | None] = list(range(scan.grid.shape[0]))
    if isinstance(scan, DicomScan):
        numbered_by = "frame" if scan.frames[0].number else "instance"
        numbers = [frame.number or frame.instance_number for frame in scan.frames]
    return Stack(
        normal_lps=as_point(scan.grid.normal),
        depths_mm=scan.grid.depths_mm.tolist(),
        numbered_by=numbered_by,
        numbers=numbers,
        gaps=list(_gaps(scan)),
    )


def _gaps(scan: Scan) -> Iterator[int]:
    """The scan judges each long step, so the viewer shows a gap where a diagnosis refuses one."""
    steps = np.diff(scan.grid.depths_mm)
    for index in np.flatnonzero(steps > _SUSPECT_STEP_RATIO * steps.min()).tolist():
        try:
            scan.check(_whole_slices(scan, index, index + 2))
        except MvcnetError as error:
            if error.code != Code.REPEATED_POSITIONS:
                yield index


def _whole_slices(scan: Scan, start: int, stop: int) -> Box:
    return Box(slice(start, stop), slice(0, scan.grid.rows), slice(0, scan.grid.columns))


def _lattice_of(scan: Scan) -> Lattice:
    grid = scan.grid
    low, high = grid.bounds_lps_mm()
    steps = np.vstack([grid.pixel_steps_lps_mm, grid.normal * grid.spacing_mm[2]])
    pixel_mm = max(min(grid.spacing_mm[:2]), float((high - low).max()) / _MOST_PIXELS)
    x, y, z = (round(extent / pixel_mm) + 1 for extent in high - low)
    return Lattice(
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
    geometry = _lattice_of(scan)
    across, down = PLANES[plane]
    corner = np.where(across + down < 0, geometry.high_lps_mm, geometry.low_lps_mm)
    corner[across + down == 0] = position_mm
    # Rows and columns each advance along one axis, and the third has the one position.
    offsets_mm = [
        np.arange(count if direction else 1) * direction * geometry.pixel_mm
        for count, direction in zip(geometry.size, across + down, strict=True)
    ]
    voxels_hu, unseen_spans_mm = _decoded(held, scan_id, scan)
    values = interpolate_lattice(scan.grid, voxels_hu, corner, offsets_mm[::-1])
    for first_mm, last_mm in unseen_spans_mm:
        x, y, z = (
            n * (at + mm) for n, at, mm in zip(scan.grid.normal, corner, offsets_mm, strict=True)
        )
        depths_mm = z[:, None, None] + y[:, None] + x
        values[(first_mm < depths_mm) & (depths_mm < last_mm)] = NO_IMAGE
    return np.asarray(
        values.round().astype("<i2").reshape(-1, np.abs(across).astype(int) @ geometry.size)
    )


def _decoded(held: HeldScans, scan_id: str, scan: Scan) -> tuple[Array, Array]:
    """The whole scan, and the spans of depth that no image shows.

    It is decoded once, by whichever worker is asked first.
    """
    folder = held.folder(scan_id)
    path = folder / f"{hash_scan(scan.series_uid or '').hex()}.int16"
    spans_path = path.with_suffix(".npy")
    with locked(folder):
        if not path.exists():
            held.make_room(folder, 2 * math.prod(scan.grid.shape))
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(spans_path, _unseen_spans_mm(scan, _decode_into(file, scan)))
    return np.asarray(np.memmap(path, np.int16, "r", shape=scan.grid.shape)), np.load(spans_path)


def _decode_into(file: IO[bytes], scan: Scan) -> list[int]:
    """Write all slices, with zeros in place of the damaged ones, and return which those are."""
    slices, rows, columns = scan.grid.shape
    step = max(1, _VOXELS_AT_ONCE // (rows * columns))
    damaged = {}
    for start in range(0, slices, step):
        for index, found in _read_around_damage(scan, start, min(start + step, slices)):
            if isinstance(found, MvcnetError):
                damaged[index] = found
            voxels_hu = np.zeros((rows, columns)) if isinstance(found, MvcnetError) else found
            file.write(np.clip(voxels_hu, AIR_HU, _DENSEST_HU).astype(np.int16).data)
    if len(damaged) == slices:
        raise damaged[0]
    return list(damaged)


def _read_around_damage(
    scan: Scan, start: int, stop: int
) -> Iterator[tuple[int, Array | MvcnetError]]:
    """Yield runs of slices by their first index, halving a run until its damaged file is found."""
    try:
        yield start, scan.read([_whole_slices(scan, start, stop)])[0]
    except MvcnetError as error:
        if error.code != Code.DAMAGED_FILE or not isinstance(scan, DicomScan):
            raise
        if stop - start == 1:
            yield start, error
        else:
            yield from _read_around_damage(scan, start, (start + stop) // 2)
            yield from _read_around_damage(scan, (start + stop) // 2, stop)


def _unseen_spans_mm(scan: Scan, damaged: list[int]) -> Array:
    """Each runs from one good slice to the next, so that nothing is blended across it."""
    depths = [-np.inf, *scan.grid.depths_mm, np.inf]
    spans = [(depths[index + 1], depths[index + 2]) for index in _gaps(scan)]
    spans += [(depths[index], depths[index + 2]) for index in damaged]
    return np.asarray(np.reshape(spans, (-1, 2)) + np.array([_ON_A_SLICE_MM, -_ON_A_SLICE_MM]))
