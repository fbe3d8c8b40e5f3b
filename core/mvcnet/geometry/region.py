"""The original voxels around one lesion, and their one binary format."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from mvcnet.errors import Code, refusal
from mvcnet.geometry.grid import Grid, is_sound
from mvcnet.geometry.interpolation import AIR_HU, interpolate
from mvcnet.geometry.points import Array, LpsArray

FORMAT_VERSION = 2  # version 1 always has a diameter
MAX_DIAMETER_MM = 500
DENSEST_HU = 32767.0
SCAN_HASH_BYTES = 16

# From a lesion's diameter, if known, to the side of the cube that is cut around it, both in mm.
type CubeSide = Callable[[float | None], float]


def hash_scan(identity: str) -> bytes:
    """Derive the bytes that tell one scan from another without giving away its UID."""
    return hashlib.sha256(identity.encode()).digest()[:SCAN_HASH_BYTES]


def needed_diameter(diameter_mm: float | None) -> float:
    """Refuse a lesion that has no diameter, where nothing can measure one."""
    if diameter_mm is None:
        raise refusal(
            Code.INVALID_LESION,
            "This model has no outliner to measure a lesion with, so give diameter_mm.",
        )
    return diameter_mm


@dataclass(frozen=True, eq=False)
class Region:
    """A crop of each slice near a lesion. It holds no name, date or UID."""

    voxels_hu: Array  # float32: slices x rows x columns
    grid: Grid
    scan_ends: Array  # 3 x 2: whether the scan ends where the crop does
    scan_hash: bytes  # the same for all regions of one series
    center_lps_mm: LpsArray
    diameter_mm: float | None

    @property
    def known_diameter_mm(self) -> float:
        """The diameter, for work that cannot do without one."""
        return needed_diameter(self.diameter_mm)

    def covers(self, side_mm: float, center_lps_mm: LpsArray | None = None) -> bool:
        """Whether it holds all that the scan had of a cube, by default around its centre."""
        center = self.center_lps_mm if center_lps_mm is None else center_lps_mm
        _, beyond = self.grid.cube_box(center, side_mm)
        return not (beyond & ~self.scan_ends).any()

    def crop(self, side_mm: float) -> Self:
        """The region that the scan itself would give for a cube of this side."""
        if not self.covers(side_mm):
            raise refusal(
                Code.REGION_TOO_SMALL, f"The region holds less than a cube of {side_mm:g} mm."
            )
        return self.at_most(side_mm)

    def at_most(self, side_mm: float) -> Self:
        """As much of a cube of this side as the region holds."""
        box, _ = self.grid.cube_box(self.center_lps_mm, side_mm)
        ends = self.scan_ends & self.grid.ends_touched(box)
        return replace(
            self, voxels_hu=self.voxels_hu[box], grid=self.grid.crop(box), scan_ends=ends
        )

    @property
    def coarsest_spacing_mm(self) -> float:
        """The largest pixel side, slice step or slice thickness."""
        grid = self.grid
        return float(max(*grid.spacing_mm, *np.diff(grid.depths_mm), *grid.thicknesses_mm))

    def sample(self, offsets_lps_mm: Array) -> Array:
        """Interpolate the HU at offsets from the centre (3 x points, float32)."""
        return interpolate(self.grid, self.voxels_hu, self.center_lps_mm, offsets_lps_mm)

    def to_bytes(self) -> bytes:
        """Encode it as safetensors, as it travels and as the library stores it."""
        whole = self.voxels_hu.astype(np.int16)
        tensors = {
            "mvcnet_region_version": np.array([FORMAT_VERSION], np.int32),
            "voxels_hu": whole if np.array_equal(whole, self.voxels_hu) else self.voxels_hu,
            "positions_lps_mm": self.grid.positions_lps_mm,
            "pixel_steps_lps_mm": self.grid.pixel_steps_lps_mm,
            "thicknesses_mm": self.grid.thicknesses_mm,
            "scan_ends": self.scan_ends,
            "scan_hash": np.frombuffer(self.scan_hash, np.uint8),
            "center_lps_mm": self.center_lps_mm,
        }
        if self.diameter_mm is not None:
            tensors["diameter_mm"] = np.array([self.diameter_mm], np.float64)
        return safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Decode what `to_bytes` wrote, and refuse anything unsound."""
        try:
            return cls._from_tensors(safetensors.numpy.load(data))
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            reason = f"{error} is missing" if isinstance(error, KeyError) else error
            raise refusal(
                Code.INVALID_REGION, f"Not a region as the SDK sends it: {reason}."
            ) from error

    @classmethod
    def _from_tensors(cls, tensors: dict[str, Array]) -> Self:
        def numbers(name: str, *shape: int) -> Array:
            if tensors[name].shape != shape or not np.isfinite(tensors[name]).all():
                raise ValueError(f"{name} must be finite and of shape {shape}")
            return tensors[name].astype(np.float64)

        version = numbers("mvcnet_region_version", 1)[0]
        if version not in (1, FORMAT_VERSION):
            raise ValueError(f"its format is {version:g}, and this release reads {FORMAT_VERSION}")
        voxels = tensors["voxels_hu"]
        if voxels.ndim != 3 or min(voxels.shape) < 2:
            raise ValueError("voxels_hu must have at least two slices, rows and columns")
        if not AIR_HU <= float(voxels.min()) <= float(voxels.max()) <= DENSEST_HU:
            raise ValueError(f"voxels_hu must lie between {AIR_HU:g} and {DENSEST_HU:g}")
        slices, rows, columns = voxels.shape
        positions = numbers("positions_lps_mm", slices, 3)
        steps = numbers("pixel_steps_lps_mm", 2, 3)
        grid = Grid(positions, steps, numbers("thicknesses_mm", slices), rows, columns)
        if not is_sound(positions, steps) or np.diff(grid.depths_mm).min() <= 0:
            raise ValueError("its slices must be flat and in order of depth")
        center, diameter = numbers("center_lps_mm", 3), None
        if version == 1 or "diameter_mm" in tensors:
            diameter = float(numbers("diameter_mm", 1)[0])
        if not grid.contains(center) or not (diameter is None or 0 < diameter <= MAX_DIAMETER_MM):
            raise ValueError("its centre must lie inside it, and its diameter be positive")
        scan_hash = numbers("scan_hash", SCAN_HASH_BYTES).astype(np.uint8).tobytes()
        scan_ends = numbers("scan_ends", 3, 2) != 0
        return cls(voxels.astype(np.float32), grid, scan_ends, scan_hash, center, diameter)
