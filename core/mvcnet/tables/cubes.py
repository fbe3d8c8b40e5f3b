"""Regions as MetaImage cubes, which `mvcnet train` and other tools read."""

from pathlib import Path

import numpy as np

from mvcnet.geometry import Array, Region

TABLE_FILE = "lesions.csv"
CUBES_FOLDER = "cubes"
_REGULAR_MM = 0.01


def stored_side_mm(diameter_mm: float | None) -> float:
    """Give the side of the cube that is stored around a lesion.

    No model decides this, so that later ones can use the cube.
    """
    return max(96.0, (diameter_mm or 0) + 32)


def write_cube(region: Region, folder: Path, name: str) -> dict[str, object]:
    """Write the cube below a table's folder, and return the cells that place the lesion there."""
    (folder / CUBES_FOLDER).mkdir(parents=True, exist_ok=True)
    return write_cube_into(region, folder / CUBES_FOLDER, name)


def write_cube_into(region: Region, cubes: Path, name: str) -> dict[str, object]:
    """Write the cube into what is or will be a table's folder of cubes, and return its cells.

    It keeps the original voxels. Tilted or uneven slices, which MetaImage lacks, are resampled.
    """
    grid, voxels = region.grid, region.voxels_hu
    span_mm = grid.depths_mm[-1] - grid.depths_mm[0]
    origin, count = grid.positions_lps_mm[0], grid.shape[0]
    step = grid.normal * span_mm / (count - 1)
    regular = origin + np.arange(count)[:, None] * step
    if np.abs(regular - grid.positions_lps_mm).max() > _REGULAR_MM:
        count = int(span_mm / min(grid.spacing_mm)) + 2
        step = grid.normal * span_mm / (count - 1)
        nearest, _ = grid.nearest_slice(region.center_lps_mm)
        origin = grid.positions_lps_mm[nearest] - grid.normal * (
            grid.depths_mm[nearest] - grid.depths_mm[0]
        )
        voxels = _resampled(region, origin, step, count)
    steps = np.vstack([grid.pixel_steps_lps_mm, step])
    (cubes / f"{name}.mha").write_bytes(_metaimage(voxels, origin, steps))
    center = zip(("x_mm", "y_mm", "z_mm"), region.center_lps_mm.round(4).tolist(), strict=True)
    return {"scan": f"{CUBES_FOLDER}/{name}.mha", **dict(center), "diameter_mm": region.diameter_mm}


def _metaimage(voxels_hu: Array, origin_lps_mm: Array, steps_lps_mm: Array) -> bytes:
    """An uncompressed .mha file of whole HU. SimpleITK would add 250 MB to an install for this."""
    spacing_mm = np.linalg.norm(steps_lps_mm, axis=1)
    fields = {
        "ObjectType": ["Image"],
        "NDims": [3],
        "BinaryData": [True],
        "BinaryDataByteOrderMSB": [False],
        "CompressedData": [False],
        "TransformMatrix": (steps_lps_mm / spacing_mm[:, None]).ravel().tolist(),
        "Offset": origin_lps_mm.tolist(),
        "ElementSpacing": spacing_mm.tolist(),
        "DimSize": voxels_hu.shape[::-1],
        "ElementType": ["MET_SHORT"],
        "ElementDataFile": ["LOCAL"],
    }
    header = "".join(f"{key} = {' '.join(map(str, words))}\n" for key, words in fields.items())
    return header.encode() + voxels_hu.round().astype("<i2").tobytes()


def _resampled(region: Region, origin: Array, step: Array, count: int) -> Array:
    grid = region.grid
    rows, columns = np.mgrid[: grid.rows, : grid.columns].reshape(2, -1)
    plane = origin - region.center_lps_mm + np.stack([columns, rows], 1) @ grid.pixel_steps_lps_mm
    planes = [region.sample((plane + index * step).T.astype(np.float32)) for index in range(count)]
    return np.reshape(planes, (count, grid.rows, grid.columns))
