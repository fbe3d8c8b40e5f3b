"""The connected parts of a segment or a mask, whose voxels lie on parallel slices."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Grid, longest_chord
from mvcnet.marks.shapes import parts as rules
from mvcnet.marks.shapes.parts import Part

_PIXEL_CORNERS = np.array([(-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)])
NEIGHBOURS = np.ones((3, 3, 3), bool)  # voxels that meet at a corner are connected
_MAX_LITRES = 2
_MAX_BLOCK_VOXELS = 1 << 28
_MAX_PATCH_BYTES, _BYTES_A_PATCH = 1 << 28, 512


@dataclass(frozen=True, eq=False)
class Patch:
    """The marked pixels of one slice, cropped and packed so that many marks fit in memory."""

    position_lps_mm: Array  # the centre of its first pixel
    shape: tuple[int, int]
    bits: Array

    def unpacked(self) -> Array:
        """Give the pixels as rows and columns of booleans."""
        return np.unpackbits(self.bits, count=math.prod(self.shape)).reshape(self.shape).view(bool)


class PatchCutter:
    """Cuts patches from slices, and stops a small file from unpacking to any amount of them."""

    def __init__(self) -> None:
        self._bytes = 0

    def cut(self, marked: Array, position_lps_mm: Array, pixel_steps_lps_mm: Array) -> Patch:
        """Crop and pack a slice that has at least one marked pixel."""
        rows, columns = np.flatnonzero(marked.any(axis=1)), np.flatnonzero(marked.any(axis=0))
        crop = marked[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        self._bytes += crop.size // 8 + _BYTES_A_PATCH
        if self._bytes > _MAX_PATCH_BYTES:
            raise refusal(
                Code.UNPACKED_TOO_LARGE,
                f"The segments unpack to over {_MAX_PATCH_BYTES} bytes. Send only the lesions'.",
            )
        position_lps_mm = position_lps_mm + (columns[0], rows[0]) @ pixel_steps_lps_mm
        return Patch(position_lps_mm, crop.shape, np.packbits(crop))

    def cut_labels(
        self, labels: Array, position_lps_mm: Array, steps_lps_mm: Array, background: int = 0
    ) -> Iterator[tuple[int, Patch]]:
        """Yield each label of a slice with its patch."""
        from scipy import ndimage

        is_marked = labels != background
        values, numbers = np.unique(labels[is_marked], return_inverse=True)
        numbered = np.zeros(labels.shape, np.int32)
        numbered[is_marked] = numbers + 1
        for value, (rows, columns) in zip(values, ndimage.find_objects(numbered), strict=True):
            corner = position_lps_mm + (columns.start, rows.start) @ steps_lps_mm
            yield int(value), self.cut(labels[rows, columns] == value, corner, steps_lps_mm)


@dataclass(frozen=True, eq=False)
class Voxels:
    """What one segment or label fills. Its empty slices are left out."""

    patches: Sequence[Patch]
    pixel_steps_lps_mm: Array  # 2 x 3: the move to the next column, and to the next row
    step_mm: float | None  # between slices, as its file states it
    is_of_volume: bool = False  # whose step is certain, as a SEG's is not, and whose axes are any


@dataclass(frozen=True, eq=False)
class _Block:
    """Patches laid into one array, with an empty slice wherever two do not touch."""

    filled: Array
    positions_lps_mm: Array
    pixel_steps_lps_mm: Array
    thicknesses_mm: Array

    def to_lps(self, indexes: Array) -> Array:
        in_plane = indexes[..., :0:-1] @ self.pixel_steps_lps_mm
        return np.asarray(self.positions_lps_mm[indexes[..., 0]] + in_plane)


def voxel_parts(voxels: Voxels, grid: Grid | None) -> list[Part]:
    """Measure each connected part. The scan's `grid` tells how thick a SEG's frames are."""
    from scipy import ndimage

    block = _laid_out(voxels, grid)
    labels, count = ndimage.label(block.filled, NEIGHBOURS)
    volumes_mm3 = np.zeros(count + 1)
    for of_slice, thickness_mm in zip(labels, block.thicknesses_mm, strict=True):
        numbers, counts = np.unique(of_slice[of_slice > 0], return_counts=True)
        volumes_mm3[numbers] += counts * thickness_mm * _pixel_mm2(voxels.pixel_steps_lps_mm)
    # A noisy mask has thousands of specks, so the plainest go before anything is measured.
    least_mm3 = min(rules.TINY_MM3, rules.SPECK_SHARE * volumes_mm3.max())
    numbers = np.flatnonzero(volumes_mm3 >= least_mm3)
    rules.check_part_count(len(numbers))
    boxes = ndimage.find_objects(labels)
    parts = []
    for number in numbers:
        box = boxes[number - 1]
        alone = _cropped(block, box, labels[box] == number)
        alone = _in_axial_slices(alone) if voxels.is_of_volume else alone
        parts.append(_part(alone, float(volumes_mm3[number])))
    return rules.without_specks(parts)


def _pixel_mm2(pixel_steps_lps_mm: Array) -> float:
    return float(np.linalg.norm(np.cross(*pixel_steps_lps_mm)))


def _laid_out(voxels: Voxels, grid: Grid | None) -> _Block:
    steps, patches = voxels.pixel_steps_lps_mm, voxels.patches
    normal = np.cross(*steps) / _pixel_mm2(steps)
    positions = np.array([patch.position_lps_mm for patch in patches])
    depths_mm, plane_of = rules.planes_at(positions @ normal)
    if voxels.is_of_volume or grid is None:
        thicknesses_mm = np.full(len(depths_mm), voxels.step_mm, float)
    else:
        stated_mm = voxels.step_mm
        thicknesses_mm = rules.plane_thicknesses_mm(
            depths_mm, normal, grid, stated_mm, stated_mm or 0
        )
    counts = np.array([np.bitwise_count(patch.bits).sum() for patch in patches])
    litres = counts @ thicknesses_mm[plane_of] * _pixel_mm2(steps) / 1e6
    if litres > _MAX_LITRES:
        raise rules.unusable(f"It fills {litres:.1f} litres, which is an organ's size.")

    is_apart = ~rules.touches_next(depths_mm, thicknesses_mm)
    slice_of_plane = np.concatenate([[0], np.cumsum(1 + is_apart)])
    # By place and not by index, since tilted slices are shifted against each other.
    corners = ((positions - positions[0]) @ np.linalg.pinv(steps)).round().astype(int)[:, ::-1]
    corners -= corners.min(axis=0)
    ends = corners + [patch.shape for patch in patches]
    shape = (int(slice_of_plane[-1]) + 1, *ends.max(axis=0).tolist())
    if math.prod(shape) > _MAX_BLOCK_VOXELS:
        raise rules.unusable(f"It is spread over more than {_MAX_BLOCK_VOXELS} voxels.")
    block = _Block(np.zeros(shape, bool), np.zeros((shape[0], 3)), steps, np.zeros(shape[0]))
    block.thicknesses_mm[slice_of_plane] = thicknesses_mm
    placed = zip(patches, slice_of_plane[plane_of], corners, ends, strict=True)
    for patch, index, (top, left), (bottom, right) in placed:
        block.filled[index, top:bottom, left:right] |= patch.unpacked()
        block.positions_lps_mm[index] = patch.position_lps_mm - (left, top) @ steps
    return block


def _cropped(block: _Block, box: tuple[slice, ...], filled: Array) -> _Block:
    slices, rows, columns = box
    steps = block.pixel_steps_lps_mm
    positions = block.positions_lps_mm[slices] + (columns.start, rows.start) @ steps
    return _Block(filled, positions, steps, block.thicknesses_mm[slices])


def _in_axial_slices(block: _Block) -> _Block:
    """The same voxels, sliced across the axis that runs most nearly from feet to head."""
    across, down = block.pixel_steps_lps_mm
    normal = np.cross(across, down) / _pixel_mm2(block.pixel_steps_lps_mm)
    steps = np.array([normal * block.thicknesses_mm[0], down, across])
    axis = int(np.argmax(np.abs(steps[:, 2]) / np.linalg.norm(steps, axis=1)))
    if axis == 0:
        return block
    filled = np.moveaxis(block.filled, axis, 0)
    positions = block.positions_lps_mm[0] + np.arange(len(filled))[:, None] * steps[axis]
    thicknesses_mm = np.full(len(filled), np.linalg.norm(steps[axis]))
    return _Block(filled, positions, np.delete(steps, axis, axis=0)[::-1], thicknesses_mm)


def _part(block: _Block, volume_mm3: float) -> Part:
    steps = block.pixel_steps_lps_mm
    sections = [np.argwhere(of_slice)[:, ::-1] for of_slice in block.filled]
    counts = np.array([len(pixels) for pixels in sections])
    centroids = block.positions_lps_mm + [pixels.mean(axis=0) @ steps for pixels in sections]
    centroid = np.average(centroids, axis=0, weights=counts * block.thicknesses_mm)
    diameter_mm = max(_longest_mm(pixels, steps) for pixels in sections)
    section_mm2 = counts.max() * _pixel_mm2(steps)
    return Part(
        _inside(centroid, block),
        diameter_mm,
        volume_mm3,
        float(block.thicknesses_mm.sum()),
        rules.is_tiny(section_mm2, diameter_mm, volume_mm3, math.sqrt(_pixel_mm2(steps))),
        block.positions_lps_mm[0] + sections[0][0] @ steps,
    )


def _longest_mm(pixels: Array, steps: Array) -> float:
    """Between pixel corners. The pixels come row by row, and only a row's ends can count."""
    turns = np.flatnonzero(np.diff(pixels[:, 1]))
    row_ends = pixels[np.concatenate([[0, -1], turns, turns + 1])]
    return longest_chord((row_ends[:, None] + _PIXEL_CORNERS).reshape(-1, 2) @ steps)


def _inside(centroid: Array, block: _Block) -> Array:
    """The centroid, if it is in the part or in its cavity; else the nearest voxel well inside."""
    from scipy import ndimage

    steps = block.pixel_steps_lps_mm
    offsets = centroid - block.positions_lps_mm
    index = np.abs(offsets @ np.cross(*steps)).argmin()
    column, row = offsets[index] @ np.linalg.pinv(steps)
    with_cavities = ndimage.binary_fill_holes(block.filled[index])
    if ndimage.map_coordinates(with_cavities, [[row], [column]], order=0, mode="grid-constant")[0]:
        return centroid
    spacing_mm = (block.thicknesses_mm.mean(), *np.linalg.norm(steps, axis=1)[::-1])
    depths_mm = ndimage.distance_transform_edt(np.pad(block.filled, 1), spacing_mm)
    core = np.argwhere(depths_mm >= rules.well_inside_mm(depths_mm.max())) - 1
    candidates = block.to_lps(core)
    return np.asarray(candidates[np.linalg.norm(candidates - centroid, axis=1).argmin()])
