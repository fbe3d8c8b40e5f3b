"""The labels, layers and shares of a NIfTI, NRRD or MetaImage mask, as marks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mvcnet.errors import MvcnetError
from mvcnet.geometry import Array, Grid
from mvcnet.marks.mark import EMPTY, Mark
from mvcnet.marks.masks.values import Census, as_labels, finite
from mvcnet.marks.origin import MaskOrigin, stem
from mvcnet.marks.screening import doubt_by_category
from mvcnet.marks.shapes.parts import Part
from mvcnet.marks.shapes.voxels import NEIGHBOURS, Patch, PatchCutter, Voxels
from mvcnet.scan.volume import Volume

_SLICER_SEGMENT = re.compile(r"Segment(\d{1,6})_(?:ID|Name)")
_FRINGE_MM = 5
_SHELL = "It is a thin shell at another label, as when masks are added up or interpolated."


@dataclass(frozen=True)
class Selection:
    """The voxels of a mask that make one mark: one label of a layer, or a layer's shares."""

    layer: int
    label: int | None = None
    full_share: float = 1

    def shares(self, plane: Array) -> Array:
        """Give how much of each of a slice's voxels is inside, from 0 to 1."""
        if self.label is not None:
            return np.asarray(as_labels(plane) == self.label, np.float32)
        return np.asarray((finite(plane) / self.full_share).clip(0, 1), np.float32)


def mask_marks(volume: Volume, cutter: PatchCutter) -> dict[Mark, Selection]:
    """Make a mark of each label, or each layer of shares, and note which voxels it stands for."""
    slope = abs(volume.layout.rescale[0])
    step = slope if slope < 1 and volume.layout.dtype.kind in "iu" else 0
    censuses = [Census(step) for _ in range(volume.layers)]
    for layer, index, plane in volume.planes():
        censuses[layer].add(index, plane)
    described = dict(_slicer_segments(volume.fields) or _unnamed(volume, censuses))
    wanted = {selection for selection, mark in described.items() if not mark.fault}
    slices = {index for census in censuses for index in census.slices}
    patches = _patches(volume, wanted, slices, cutter)
    steps = volume.steps_lps_mm
    normal = np.cross(*steps[:2])
    step_mm = abs(float(steps[2] @ normal / np.linalg.norm(normal)))
    origin = MaskOrigin.if_suspect(volume)
    marks = {}
    for selection, mark in described.items():
        mark = replace(mark, origin=origin)
        if patches[selection]:
            mark = replace(mark, voxels=Voxels(patches[selection], steps[:2], step_mm, True))
        elif not mark.fault:
            is_faint = selection.label is None and censuses[selection.layer].highest > 0
            mark = replace(mark, fault="None of its values reaches a half." if is_faint else EMPTY)
        marks[mark] = selection
    return marks


def _slicer_segments(fields: Mapping[str, str]) -> list[tuple[Selection, Mark]]:
    """The segments of a .seg.nrrd. Before version 4.11, Slicer gave each a layer of ones."""
    numbers = {int(match[1]) for match in map(_SLICER_SEGMENT.fullmatch, fields) if match}
    segments = []
    for number in sorted(numbers):
        prefix = f"Segment{number}_"
        name = fields.get(prefix + "Name") or fields.get(prefix + "ID", "")
        label = int(fields.get(prefix + "LabelValue", 1))
        layer = int(fields.get(prefix + "Layer", 0 if prefix + "LabelValue" in fields else number))
        # The entry is "context~category~type~…", and a code in it "scheme^value^meaning".
        entry = fields.get(prefix + "Tags", "").partition("TerminologyEntry:")[2].split("~")
        category, terms = ("".join(entry[at : at + 1]).split("^")[1:] for at in (1, 2))
        doubt = doubt_by_category(category, [name, *terms])
        mark = Mark(name, terms=terms, label_value=label, doubt=doubt)
        segments.append((Selection(layer, label), mark))
    return segments


def _unnamed(volume: Volume, censuses: Sequence[Census]) -> Iterator[tuple[Selection, Mark]]:
    """A mask of one thing goes by its file's name, and the labels of a map by their values."""
    has_layers = len(censuses) > 1
    for layer, census in enumerate(censuses):
        name = f"layer {layer}" if has_layers else stem(volume.name)
        try:
            full_share = census.full_share()
        except MvcnetError as error:
            yield Selection(layer), Mark(name, fault=error.detail)
            continue
        if has_layers and census.fills_the_corners:
            yield Selection(layer), Mark(name, fault="It is the background.")
        elif full_share or not census.values:
            yield Selection(layer, None, full_share or 1), Mark(name)
        else:
            shells = census.shells()
            for label in sorted(census.values):
                by_label = f"{name} label {label}" if has_layers else str(label)
                is_binary = census.values in ({1}, {255})
                doubt = _SHELL if label in shells else None
                mark = Mark(name if is_binary else by_label, label_value=label, doubt=doubt)
                yield Selection(layer, label), mark


def _patches(
    volume: Volume, wanted: set[Selection], slices: set[int], cutter: PatchCutter
) -> dict[Selection, list[Patch]]:
    found = defaultdict(list)
    steps = volume.steps_lps_mm
    labelled_layers = {selection.layer for selection in wanted if selection.label is not None}
    of_shares = {selection.layer: selection for selection in wanted if selection.label is None}
    for layer, index, plane in volume.planes(slices if wanted else (), verify=False):
        position = volume.origin_lps_mm + index * steps[2]
        if layer in labelled_layers:
            for label, patch in cutter.cut_labels(as_labels(plane), position, steps[:2]):
                found[Selection(layer, label)].append(patch)
        elif layer in of_shares:
            marked = of_shares[layer].shares(plane) >= 0.5
            if marked.any():
                found[of_shares[layer]].append(cutter.cut(marked, position, steps[:2]))
    return found


def shares_on(grid: Grid, volume: Volume, selection: Selection, part: Part) -> Array:
    """Interpolate one part's shares at the voxels of any grid in the same space."""
    from scipy import ndimage

    to_index = np.linalg.inv(volume.steps_lps_mm)[:, ::-1]  # to slices, rows and columns
    center = (part.center_lps_mm - volume.origin_lps_mm) @ to_index
    reach_mm = np.hypot(part.diameter_mm or 0, part.height_mm) + _FRINGE_MM
    reach = reach_mm * np.linalg.norm(to_index, axis=0)
    first = np.maximum(center - reach, 0).astype(int)
    end = np.minimum(center + reach + 2, volume.shape).astype(int)
    planes = volume.planes(range(first[0], end[0]), verify=False)
    crop = np.s_[first[1] : end[1], first[2] : end[2]]
    shares = np.array([selection.shares(p[crop]) for at, _, p in planes if at == selection.layer])
    assert part.voxel_lps_mm is not None
    voxel = ((part.voxel_lps_mm - volume.origin_lps_mm) @ to_index).round().astype(int) - first
    shares *= _own_voxels(shares, tuple(voxel), np.linalg.norm(volume.steps_lps_mm, axis=1)[::-1])

    rows, columns = np.mgrid[: grid.rows, : grid.columns]
    in_plane = np.stack([columns, rows], axis=-1) @ grid.pixel_steps_lps_mm @ to_index
    sampled = np.empty(grid.shape, np.float32)
    for of_slice, position in zip(sampled, grid.positions_lps_mm, strict=True):
        indexes = np.moveaxis(in_plane + (position - volume.origin_lps_mm) @ to_index - first, 2, 0)
        ndimage.map_coordinates(shares, indexes, of_slice, order=1, mode="grid-constant")
    return sampled


def _own_voxels(shares: Array, voxel: tuple[int, ...], spacing_mm: Array) -> Array:
    """The part that holds a voxel, with the fringe below a half that is nearest to it."""
    from scipy import ndimage

    regions, _ = ndimage.label(shares > 0, NEIGHBOURS)
    is_own = regions == regions[voxel]
    cores, count = ndimage.label(is_own & (shares >= 0.5), NEIGHBOURS)
    if count > 1:
        nearest = ndimage.distance_transform_edt(
            cores == 0, spacing_mm, return_distances=False, return_indices=True
        )
        is_own &= cores[tuple(nearest)] == cores[voxel]
    return np.asarray(is_own)
