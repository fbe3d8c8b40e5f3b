"""NIfTI, MetaImage and NRRD volumes, read through SimpleITK."""

import hashlib
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Box, Grid, as_point, is_sound
from mvcnet.scan.base import Scan
from mvcnet.scan.files import damaged
from mvcnet.scan.hounsfield import check_hounsfield, clipped_hu
from mvcnet.scan.policy import Policy
from mvcnet.schema import Lesion, Placement

_IMAGE_IO = {
    ".nii": "NiftiImageIO",
    ".nii.gz": "NiftiImageIO",
    ".mha": "MetaImageIO",
    ".mhd": "MetaImageIO",
    ".nrrd": "NrrdImageIO",
    ".nhdr": "NrrdImageIO",
}
VOLUME_SUFFIXES = tuple(_IMAGE_IO)


@dataclass(frozen=True)
class _Geometry:
    size: tuple[int, ...]
    components: int
    origin: tuple[float, ...]
    spacing: tuple[float, ...]
    direction: tuple[float, ...]

    @classmethod
    def of(cls, image: Any, components: int) -> "_Geometry":
        size, origin = image.GetSize(), image.GetOrigin()
        return cls(size, components, origin, image.GetSpacing(), image.GetDirection())


class _Volume(Scan):
    def __init__(self, geometry: _Geometry, policy: Policy) -> None:
        if len(geometry.size) > 3 or geometry.components != 1:
            raise refusal(Code.NOT_CT, "The volume has several channels or time points. Send one.")
        if len(geometry.size) < 3 or min(geometry.size) < 2:
            raise refusal(Code.SINGLE_SLICE, "The volume is a single slice. Send the whole scan.")
        columns, rows, slices = geometry.size
        policy.limits.check_frame(rows, columns)
        policy.limits.check_files(slices)
        policy.limits.check_unpacked(2 * math.prod(geometry.size))
        self._origin = np.array(geometry.origin)
        self._steps = (np.reshape(geometry.direction, (3, 3)) * geometry.spacing).T
        positions = self._origin + np.arange(slices)[:, None] * self._steps[2]
        grid = Grid(positions, self._steps[:2], np.zeros(slices), rows, columns)
        if not is_sound(positions, self._steps[:2]) or not grid.spacing_mm[2] > 1e-3:
            raise refusal(Code.INVALID_GEOMETRY, "The volume's spacing or direction is not usable.")
        super().__init__(grid, None, policy)

    @abstractmethod
    def _read(self, boxes: Sequence[Box]) -> tuple[str, list[Array]]:
        """A digest of the voxels, and the crops."""

    def read(self, boxes: Sequence[Box]) -> list[Array]:
        """Read the HU in each box."""
        # A volume has no UID, and two patients' volumes can share their whole geometry.
        digest, crops = self._read(boxes)
        self._identity = repr((digest, self.grid.shape, self._origin.round(2).tolist()))
        return crops

    def check(self, box: Box) -> None:
        """Accept any box, since a volume has neither gaps nor repeats."""

    def _index_to_lps(self, lesion: Lesion) -> Array:
        if lesion.center_voxel is None:
            raise refusal(
                Code.INVALID_LESION, "center_pixel is for DICOM. For a volume, give center_voxel."
            )
        return np.asarray(self._origin + lesion.center_voxel @ self._steps)

    def _with_index(self, placement: Placement) -> Placement:
        voxel = np.linalg.solve(self._steps.T, placement.center_lps_mm - self._origin)
        return placement.model_copy(update={"center_voxel": as_point(voxel.round(4))})


class VolumeImage(_Volume):
    """A SimpleITK image in memory."""

    def __init__(self, image: Any, policy: Policy) -> None:
        super().__init__(_Geometry.of(image, image.GetNumberOfComponentsPerPixel()), policy)
        self._image = image

    def _read(self, boxes: Sequence[Box]) -> tuple[str, list[Array]]:
        return _read_image(self._image, boxes)


class VolumeFile(_Volume):
    """A volume on disk, of which only the needed slices are read."""

    def __init__(self, path: str, name: str, policy: Policy) -> None:
        super().__init__(policy.run_native(_read_geometry, [(path, name)])[0], policy)
        self._path, self._name = path, name

    def _read(self, boxes: Sequence[Box]) -> tuple[str, list[Array]]:
        return self.policy.run_native(_read_boxes, [(self._path, self._name, boxes)])[0]


@contextmanager
def _reader(path: str, name: str) -> Iterator[Any]:
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    # Left to identify a file, ITK tries every decoder that it has on it.
    reader.SetImageIO(next(io for end, io in _IMAGE_IO.items() if path.lower().endswith(end)))
    reader.SetFileName(path)
    try:
        reader.ReadImageInformation()
        yield reader
    except RuntimeError as error:
        if "orthonormal" in str(error):
            raise refusal(
                Code.INVALID_GEOMETRY, f"{name!r} has sheared axes. Send the DICOM series instead."
            ) from None
        raise damaged(name, "its header is corrupt or its voxels end early") from None


def _read_geometry(path: str, name: str) -> _Geometry:
    with _reader(path, name) as reader:
        keys = reader.GetMetaDataKeys()
        codes = [reader.GetMetaData(key) for key in ("qform_code", "sform_code") if key in keys]
        is_nrrd = reader.GetImageIO() == "NrrdImageIO"
        if codes == ["0", "0"] or (is_nrrd and "NRRD_space" not in keys):
            raise refusal(
                Code.INVALID_GEOMETRY,
                f"{name!r} does not say how it lies in the patient. Save it with its orientation.",
            )
        return _Geometry.of(reader, reader.GetNumberOfComponents())


def _read_image(image: Any, boxes: Sequence[Box]) -> tuple[str, list[Array]]:
    import SimpleITK

    voxels = SimpleITK.GetArrayViewFromImage(image)
    return _digest(voxels.__getitem__, len(voxels)), _crops(voxels, 0, boxes)


def _read_boxes(path: str, name: str, boxes: Sequence[Box]) -> tuple[str, list[Array]]:
    import SimpleITK

    start, stop = min(box.slices.start for box in boxes), max(box.slices.stop for box in boxes)
    with _reader(path, name) as reader:
        if reader.GetImageIO() == "NrrdImageIO":  # it loads whole, whatever is asked
            return _read_image(reader.Execute(), boxes)

        def slab(first: int, end: int) -> Array:
            reader.SetExtractIndex((0, 0, first))
            reader.SetExtractSize((*reader.GetSize()[:2], end - first))
            return np.asarray(SimpleITK.GetArrayFromImage(reader.Execute()))

        # A partial read raises where the file is cut short; a whole one returns wrong voxels.
        voxels = slab(start, stop) if start else np.vstack([slab(0, 1), slab(1, stop)])
        digest = _digest(lambda index: slab(index, index + 1), reader.GetSize()[2])
    return digest, _crops(voxels, start, boxes)


def _digest(read_slice: Callable[[int], Array], count: int) -> str:
    """Of the first slice, which is the quickest to reach; or of the middle, if that is padding."""
    if (voxels := read_slice(0)).min() == voxels.max():
        voxels = read_slice(count // 2)
    return hashlib.sha256(voxels.astype(np.float32).tobytes()).hexdigest()


def _crops(voxels: Array, start: int, boxes: Sequence[Box]) -> list[Array]:
    slabs = [voxels[box.slices.start - start : box.slices.stop - start] for box in boxes]
    check_hounsfield(slabs[0])
    return [clipped_hu(s[:, box.rows, box.columns]) for s, box in zip(slabs, boxes, strict=True)]
