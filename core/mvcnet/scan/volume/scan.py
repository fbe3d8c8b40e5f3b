"""A volume, in a file or in memory, as a Scan."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Box, Grid, as_point
from mvcnet.scan.base import Scan
from mvcnet.scan.hounsfield import check_hounsfield, clipped_hu, judged_slices, patches_of
from mvcnet.scan.policy import Policy
from mvcnet.scan.volume import identity
from mvcnet.scan.volume.reading import Volume
from mvcnet.schema import Lesion, Placement


class VolumeScan(Scan):
    """A scan whose slices are evenly spaced, and whose voxels have one index each."""

    def __init__(self, shape: Sequence[int], origin: Array, steps: Array, policy: Policy) -> None:
        slices, rows, columns = shape
        self._origin, self._steps = origin, steps
        self._index_steps = steps  # in the order in which `center_voxel` counts
        positions = origin + np.arange(slices)[:, None] * steps[2]
        super().__init__(Grid(positions, steps[:2], np.zeros(slices), rows, columns), None, policy)

    @abstractmethod
    def _planes(self, slices: set[int]) -> Iterator[tuple[int, Array]]:
        """Yield these slices, each with its index, in rising order."""

    def read(self, boxes: Sequence[Box]) -> list[Array]:
        """Read the HU in each box, in one pass over the slices."""
        crops = [np.empty(box.shape, np.float32) for box in boxes]
        needed = {index for box in boxes for index in range(box.slices.start, box.slices.stop)}
        judged, patches = judged_slices(sorted(needed), self.grid), []
        lattice, sample = next(identity.lattices(self.grid.shape)), []
        sampled = set() if self._identity else set(lattice[0].tolist())
        within = np.ix_(*lattice[1:])
        with np.errstate(all="ignore"):  # values that overflow are refused as infinite
            for index, plane in self._planes(needed | sampled):
                if index in judged:
                    patches.append(patches_of(plane))
                if index in sampled:
                    sample.append(plane[within])
                for box, crop in zip(boxes, crops, strict=True):
                    if box.slices.start <= index < box.slices.stop:
                        crop[index - box.slices.start] = plane[box.rows, box.columns]
            crops = [clipped_hu(crop) for crop in crops]
            check_hounsfield(patches, self.grid)
            if sampled:
                self._identity = self._identify(identity.whole_hu(np.array(sample)))
        return crops

    def _identify(self, sample_hu: Array) -> str:
        """A volume has no UID, and two patients' volumes can share their whole geometry."""
        _, *denser = identity.lattices(self.grid.shape)
        if denser and not identity.shows_anatomy(sample_hu):
            slices, within = set(denser[0][0].tolist()), np.ix_(*denser[0][1:])
            sample_hu = np.array([identity.whole_hu(p[within]) for _, p in self._planes(slices)])
        return identity.digest(sample_hu, self.grid.shape, self._steps)

    def check(self, box: Box) -> None:
        """Accept any box, since a volume has neither gaps nor repeats."""

    def _index_to_lps(self, lesion: Lesion) -> Array:
        if lesion.center_voxel is None:
            raise refusal(
                Code.INVALID_LESION, "center_pixel is for DICOM. For a volume, give center_voxel."
            )
        return np.asarray(self._origin + lesion.center_voxel @ self._index_steps)

    def _with_index(self, placement: Placement) -> Placement:
        voxel = np.linalg.solve(self._index_steps.T, placement.center_lps_mm - self._origin)
        return placement.model_copy(update={"center_voxel": as_point(voxel.round(4))})


class VolumeFile(VolumeScan):
    """A NIfTI, MetaImage or NRRD file, of which only the needed slices are kept."""

    def __init__(self, volume: Volume, policy: Policy) -> None:
        check_is_one_stack(volume.shape, volume.layers)
        super().__init__(volume.shape, volume.origin_lps_mm, volume.steps_lps_mm, policy)
        self._volume = volume

    @property
    def volume(self) -> Volume:
        """The file that is read, with its name and its data files."""
        return self._volume

    def _planes(self, slices: set[int]) -> Iterator[tuple[int, Array]]:
        # A scan that has its identity has been read before, and its checksum with it.
        planes = self._volume.planes(slices, verify=not self._identity)
        return ((index, plane) for _, index, plane in planes)


def check_is_one_stack(sizes: Sequence[int], layers: int) -> None:
    """Refuse a volume that has several layers, or is flat."""
    if layers != 1:
        raise refusal(
            Code.NOT_CT, "The volume has several channels or time points. Send one CT volume."
        )
    if len(sizes) < 3 or min(sizes) < 2:
        raise refusal(Code.SINGLE_SLICE, "The volume is a single slice. Send the whole scan.")
