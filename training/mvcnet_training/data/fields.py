"""Cuts the outliner's fields of voxels for training: turned, mirrored and scaled, and quickly.

It treats a Region as a regular block, since a small error in geometry is one more variation.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from mvcnet.geometry import Array, Region


@dataclass(frozen=True, eq=False)
class Block:
    """A Region's voxels with the most nearly head-to-foot axis last, where it gathers fastest."""

    voxels_hu: Array
    spacing_mm: Array
    mask: Array | None  # the share of each voxel that is inside the lesion
    steps_lps_mm: Array  # 3 x 3: the move along each axis
    origin_lps_mm: Array

    @classmethod
    def of(cls, region: Region, mask: Array | None = None) -> Self:
        grid = region.grid
        across, down = grid.pixel_steps_lps_mm
        between = (grid.positions_lps_mm[-1] - grid.positions_lps_mm[0]) / (grid.shape[0] - 1)
        steps = np.array([between, down, across])
        spacing_mm = np.linalg.norm(steps, axis=1)
        order = np.argsort(np.abs(steps[:, 2]) / spacing_mm, kind="stable")
        return cls(
            np.ascontiguousarray(region.voxels_hu.transpose(order)),
            spacing_mm[order],
            None if mask is None else np.ascontiguousarray(mask.transpose(order), np.float32),
            steps[order],
            grid.positions_lps_mm[0],
        )

    def to_lps(self, indexes: Array) -> Array:
        return np.asarray(self.origin_lps_mm + indexes @ self.steps_lps_mm)


class Pose(NamedTuple):
    """Where a field lies in a block."""

    center: Array  # an index into the block
    pitch_mm: Array  # along the field's rows, columns and slices; negative to mirror
    angle: float  # about the head-to-foot axis


class Field(NamedTuple):
    """Slices x rows x columns."""

    voxels_hu: Array
    mask: Array | None
    is_scanned: Array  # elsewhere the block is mirrored outwards


def cut_field(block: Block, pose: Pose, side: int, with_mask: bool = True) -> Field:
    """Interpolate a cube of `side` voxels from a block."""
    steps = np.arange(side) - (side - 1) / 2
    down, across = np.meshgrid(steps * pose.pitch_mm[0], steps * pose.pitch_mm[1], indexing="ij")
    cos, sin = np.cos(pose.angle), np.sin(pose.angle)
    offsets_mm = cos * down - sin * across, sin * down + cos * across, steps * pose.pitch_mm[2]
    shape = block.voxels_hu.shape
    indexes = [
        center + offsets.ravel() / spacing
        for center, offsets, spacing in zip(pose.center, offsets_mm, block.spacing_mm, strict=True)
    ]
    within = [(at > -0.5) & (at < size - 0.5) for at, size in zip(indexes, shape, strict=True)]
    is_scanned = (within[2][:, None] & within[0] & within[1]).reshape(side, side, side)
    rows, columns, slices = map(_mirrored, indexes, shape, strict=True)
    span = slice(int(slices.min()), min(int(slices.max()) + 2, shape[2]))
    slice_weights = np.maximum(0, 1 - np.abs(slices[:, None] - np.arange(span.start, span.stop)))
    top, left = (
        np.minimum(rows.astype(int), shape[0] - 2),
        np.minimum(columns.astype(int), shape[1] - 2),
    )
    downward, rightward = (
        part.astype(np.float32)[:, None] for part in (rows - top, columns - left)
    )
    corner = top * shape[1] + left

    def interpolated(values: Array) -> Array:
        lines = values.reshape(-1, shape[2])[:, span]
        a, b, c, d = (lines[corner + step] for step in (0, 1, shape[1], shape[1] + 1))
        upper, lower = a + (b - a) * rightward, c + (d - c) * rightward
        in_plane = upper + (lower - upper) * downward
        return np.reshape(slice_weights.astype(np.float32) @ in_plane.T, (side, side, side))

    mask = interpolated(block.mask) * is_scanned if with_mask and block.mask is not None else None
    return Field(interpolated(block.voxels_hu), mask, is_scanned)


def _mirrored(indexes: Array, size: int) -> Array:
    period = 2 * size - 2
    wrapped = np.abs(indexes) % period
    return np.asarray(np.minimum(wrapped, period - wrapped))
