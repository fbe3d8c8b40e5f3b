"""A DICOM series as a Scan."""

import io
import statistics
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from mvcnet.errors import Code, refusal
from mvcnet.geometry import Array, Box, Grid, format_point, is_sound
from mvcnet.scan.base import Scan
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.frames import Frame, may_have_pixels
from mvcnet.scan.dicom.pixels import check_intercepts, read_stored, to_hounsfield
from mvcnet.scan.dicom.series import SeriesIndex, single_stack
from mvcnet.scan.files import ScanFile
from mvcnet.scan.hounsfield import check_hounsfield, clipped_hu, judged_slices, patches_of
from mvcnet.scan.policy import Policy
from mvcnet.schema import Lesion, Placement

if TYPE_CHECKING:
    from pydicom import Dataset

_SAME_POSITION_MM = 0.01
# One missing slice doubles a step. A change of spacing lasts, so it shows in the nearby steps.
_GAP_RATIO = 1.6
_NEARBY_STEPS = 5
MAX_STEP_MM = 20.0
_DENSER_THAN_AIR_HU = -900


class DicomScan(Scan):
    """The one stack of CT slices among some files, or the one that `series_uid` names."""

    def __init__(self, files: Sequence[ScanFile], series_uid: str | None, policy: Policy) -> None:
        found = SeriesIndex(files, policy.limits)
        chosen = found.choose(series_uid)
        frames, steps, unusable = single_stack(found.frames_of(chosen))
        self._unreadable = found.unreadable_in(chosen) + unusable
        rows, columns = frames[0].shape
        policy.limits.check_frame(rows, columns)
        positions = np.array([frame.position_lps_mm for frame in frames])
        if not is_sound(positions, steps):
            raise refusal(Code.INVALID_GEOMETRY, "A slice's ImagePositionPatient is out of range.")
        normal = np.cross(*steps)
        depths = positions @ normal / np.linalg.norm(normal)
        numbers = [frame.instance_number or 0 for frame in frames]
        order = np.lexsort((np.array(numbers, float), depths))  # of twins, the earlier is kept
        is_new = np.diff(depths[order], prepend=-np.inf) > _SAME_POSITION_MM
        if is_new.sum() < 2:
            raise refusal(
                Code.REPEATED_POSITIONS,
                f"All {len(frames)} images lie at one position. Send a series that spans the "
                "lesion.",
            )
        self._all_frames = frames
        self.frames: list[Frame] = []
        self._twins: dict[int, list[Frame]] = defaultdict(list)  # further images at a position
        for index, begins in zip(order.tolist(), is_new.tolist(), strict=True):
            if begins:
                self.frames.append(frames[index])
            else:
                self._twins[len(self.frames) - 1].append(frames[index])
        thicknesses = np.array([f.header.scalar(tags.SLICE_THICKNESS, 0) for f in self.frames])
        grid = Grid(positions[order[is_new]], steps, thicknesses, rows, columns)
        super().__init__(grid, chosen if series_uid is None else series_uid, policy)
        self._identity = chosen or repr(self.frames[0].header.values)

    def read(self, boxes: Sequence[Box]) -> list[Array]:
        """Read the HU in each box, decoding each slice once."""
        crops = [np.empty(box.shape, np.float32) for box in boxes]
        zeroed = [np.empty(box.shape[:2], bool) for box in boxes]
        frames, targets = {}, defaultdict(list)
        for box, crop, flags in zip(boxes, crops, zeroed, strict=True):
            for frame, plane, is_zero in zip(self.frames[box.slices], crop, flags, strict=True):
                frames[id(frame)] = frame
                targets[id(frame)].append((box, plane, is_zero))
        self.policy.prefetch({frame.file.name for frame in frames.values()})
        check_intercepts(list(frames.values()))
        top, bottom = min(box.rows.start for box in boxes), max(box.rows.stop for box in boxes)
        judged, patches = set(judged_slices(list(frames), self.grid)), []

        def rows_of(frame: Frame) -> slice:
            return slice(0, self.grid.rows) if id(frame) in judged else slice(top, bottom)

        for frame, stored in read_stored(list(frames.values()), rows_of, self.policy.run_native):
            if id(frame) in judged:
                patches.append(to_hounsfield(frame, patches_of(stored)))
                stored = stored[top:bottom]
            for box, plane, is_zero in targets[id(frame)]:
                rows = stored[box.rows.start - top : box.rows.stop - top]
                plane[:], is_zero[:] = to_hounsfield(frame, rows[:, box.columns]), ~rows.any(axis=1)
        for box, crop, flags in zip(boxes, crops, zeroed, strict=True):
            _check_zeroed(self.frames[box.slices], crop, flags)
        check_hounsfield(patches, self.grid)
        return [clipped_hu(crop) for crop in crops]

    def check(self, box: Box) -> None:
        """Refuse a box whose slices differ at one position, or have a gap or a lost neighbour."""
        numbers = [frame.text(tags.ACQUISITION_NUMBER) for frame in self.frames[box.slices]]
        returns = len(list(groupby(numbers))) - len(set(numbers))
        indexes = range(box.slices.start, box.slices.stop)
        repeats = sum(
            any(twin.text(tags.ACQUISITION_NUMBER) != number for twin in self._twins.get(index, ()))
            for index, number in zip(indexes, numbers, strict=True)
        )
        is_doubled = max(returns, repeats) > len(numbers) // 3
        if is_doubled or not all(map(self._merge_twins, indexes)):
            raise refusal(
                Code.REPEATED_POSITIONS,
                "The series shows the lesion twice, as two phases or acquisitions would. "
                "Send the files of one acquisition.",
            )
        self._check_gaps(box.slices)
        # An unreadable file leaves no gap to see if it was the scan's first or last.
        if self._unreadable and self.grid.ends_touched(box)[0].any():
            self._check_unreadable()

    def _merge_twins(self, index: int) -> bool:
        """Keep one of the images at a position, if all that have pixels have the same ones."""
        twins = self._twins.get(index)
        if not twins:
            return True
        images = [self.frames[index], *twins]
        self.policy.prefetch({frame.file.name for frame in images})
        first, *others = [frame for frame in images if may_have_pixels(frame.file)] or images[:1]
        offsets = np.array([f.position_lps_mm for f in images]) - self.grid.positions_lps_mm[index]
        if np.abs(offsets).max() > _SAME_POSITION_MM:
            return False
        whole = slice(0, self.grid.rows)
        stored = read_stored([first, *others], lambda _: whole, self.policy.run_native)
        planes = (to_hounsfield(frame, values) for frame, values in stored)
        expected = next(planes)
        if not all(np.array_equal(plane, expected) for plane in planes):
            return False
        self.frames[index] = first
        self._twins.pop(index, None)
        return True

    def _check_unreadable(self) -> None:
        for found in self._unreadable:
            if found.could_be_beside(self.frames[0]):
                raise found.error

    def image_header(self, placement: Placement) -> Dataset:
        """Read the whole header of the image nearest to a lesion."""
        import pydicom

        file = self.frames[self.grid.nearest_slice(np.array(placement.center_lps_mm))[0]].file
        with file.open() as stream:
            source = stream if stream.seekable() else io.BytesIO(stream.read(tags.MAX_HEADER_BYTES))
            try:
                return pydicom.dcmread(source, stop_before_pixels=True, force=True)
            except Exception as error:  # pydicom's errors have no common base
                raise file.damaged("its header is corrupt") from error

    def _check_gaps(self, slices: slice) -> None:
        steps = np.diff(self.grid.depths_mm)
        positions, thicknesses = self.grid.positions_lps_mm, self.grid.thicknesses_mm
        indexes = np.arange(slices.start, slices.stop - 1)
        covered = (thicknesses[indexes] + thicknesses[indexes + 1]) / 2
        for index in indexes[steps[indexes] > np.minimum(_GAP_RATIO * covered, MAX_STEP_MM)]:
            sides = steps[max(0, index - _NEARBY_STEPS) : index], steps[index + 1 :][:_NEARBY_STEPS]
            medians = [statistics.median_low(side) for side in sides if len(side)]
            usual = max(medians, default=np.inf)
            if steps[index] <= min(_GAP_RATIO * usual, MAX_STEP_MM):
                continue
            self._check_unreadable()
            before, after = (
                f"instance {frame.instance_number} at LPS {format_point(positions[at])}"
                for at, frame in enumerate(self.frames[index : index + 2], index)
            )
            raise refusal(
                Code.MISSING_SLICES,
                f"Slices are missing at the lesion: {steps[index]:.2f} mm lie between {before} and "
                f"{after}. Send the whole series.",
            )

    def frames_named(
        self, instance_number: int | None, uid: str | None, number: int | None
    ) -> list[Frame]:
        """Find the slices with this instance number, UID and frame number; None matches any."""
        return [
            frame
            for frame in self._all_frames
            if instance_number in (None, frame.instance_number)
            and uid in (None, frame.text(tags.SOP_INSTANCE_UID))
            and number in (None, frame.number or 1)
        ]

    def _index_to_lps(self, lesion: Lesion) -> Array:
        if lesion.center_pixel is None:
            raise refusal(
                Code.INVALID_LESION,
                "center_voxel is for volume files, since DICOM slices have no one order. "
                "Give center_pixel with instance_number or sop_instance_uid.",
            )
        named = self.frames_named(
            lesion.instance_number, lesion.sop_instance_uid, lesion.frame_number
        )
        if len(named) != 1:
            raise refusal(
                Code.INVALID_LESION,
                f"{len(named)} slices of the series match the image that center_pixel names. Name "
                "exactly one by instance_number, sop_instance_uid and, if multi-frame, "
                "frame_number.",
            )
        offset = lesion.center_pixel @ self.grid.pixel_steps_lps_mm
        return np.asarray(named[0].position_lps_mm + offset)

    def _with_index(self, placement: Placement) -> Placement:
        index, pixel = self.grid.nearest_slice(np.array(placement.center_lps_mm))
        frame = self.frames[index]
        return placement.model_copy(
            update={
                "center_pixel": tuple(pixel.round(4).tolist()),
                "instance_number": frame.instance_number,
                "sop_instance_uid": frame.text(tags.SOP_INSTANCE_UID) or None,
                "frame_number": frame.number,
            }
        )


def _check_zeroed(frames: Sequence[Frame], voxels_hu: Array, is_zero: Array) -> None:
    """An interrupted copy leaves rows of zeros, where the slices on both sides show anatomy."""
    if is_zero.any():
        shows = ~is_zero & (voxels_hu.max(axis=2) > _DENSER_THAN_AIR_HU)
        between = np.logical_or.accumulate(shows) & np.logical_or.accumulate(shows[::-1])[::-1]
        if len(found := np.flatnonzero((is_zero & between).any(axis=1))):
            raise frames[int(found[0])].file.damaged("rows of its pixels are all zero")
