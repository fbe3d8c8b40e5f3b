"""Chooses the one stack of CT slices that a set of files holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, is_sound
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.frames import Frame, read_contents
from mvcnet.scan.files import ScanFile
from mvcnet.scan.policy import Limits
from mvcnet.schema import SeriesSummary

_SAME_STEP_MM = 5e-4  # a quarter of a millimetre across 512 pixels
_MOST_LISTED = 20
_MOST_STACKS = 100
_LAYOUT = (tags.ORIENTATION, tags.PIXEL_SPACING, tags.ROWS, tags.COLUMNS)


class SeriesIndex:
    """The headers of a set of files, by series."""

    def __init__(self, files: Iterable[ScanFile], limits: Limits) -> None:
        self.series: dict[str, list[Frame]] = defaultdict(list)
        self.unreadable: list[MvcnetError] = []
        self._others: dict[str, str] = {}
        count = 0
        for file in files:
            try:
                contents = read_contents(file)
            except MvcnetError as error:
                self.unreadable.append(error)
                continue
            if contents and contents.frames:
                self.series[contents.series_uid] += contents.frames
                count += len(contents.frames)
                limits.check_files(count)
            elif contents:
                self._others[contents.series_uid] = contents.kind

    def stacks(self) -> list[SeriesSummary]:
        """List the series with more than one slice, the largest first."""
        found = [
            SeriesSummary(
                series_uid=uid[:64],
                description=frames[0].text(tags.SERIES_DESCRIPTION)[:64],
                slices=len(frames),
            )
            for uid, frames in self.series.items()
            if len(frames) > 1
        ]
        return sorted(found, key=lambda series: -series.slices)

    def choose(self, series_uid: str | None) -> str:
        """Give the UID of the series to read, or refuse with the reason why there is none."""
        if series_uid in self.series:
            return series_uid
        if series_uid is not None:
            if kind := self._others.get(series_uid):
                raise refusal(Code.NOT_CT, f"That series is {kind}, not a stack of CT slices.")
            raise refusal(
                Code.SERIES_NOT_FOUND,
                f"No CT series has that series_uid. The files hold {_listed(self.stacks())}.",
            )
        if len(stacks := self.stacks()) > 1:
            raise refusal(
                Code.AMBIGUOUS_SERIES,
                f"The files hold {len(stacks)} CT series. Name one with series_uid: "
                f"{_listed(stacks)}.",
            )
        if self.series:
            return max(self.series, key=lambda uid: len(self.series[uid]))
        if self.unreadable:
            raise self.unreadable[0]
        if self._others:
            kinds = ", ".join(sorted(set(self._others.values()))[:_MOST_LISTED])
            raise refusal(
                Code.NOT_CT, f"The files hold no CT slices, only: {kinds}. Send a CT series."
            )
        raise refusal(
            Code.NO_SCAN,
            "The files hold no scan. Send DICOM CT files, a zip of them, or one NIfTI, MetaImage "
            "or NRRD volume with its usual file ending.",
        )


def _listed(stacks: Sequence[SeriesSummary]) -> str:
    entries = [f"{s.series_uid} ({s.description!r}, {s.slices} slices)" for s in stacks]
    return "; ".join(entries[:_MOST_LISTED]) or "none"


def single_stack(frames: Sequence[Frame]) -> tuple[list[Frame], Array]:
    """Find a series' distinct parallel frames, and their steps between columns and rows.

    A lone image of another layout, such as a reformat's reference image, is left out.
    """
    layouts = defaultdict(list)
    for frame in {_identity(frame): frame for frame in frames}.values():
        layouts[tuple(map(frame.header.values.get, _LAYOUT))].append(frame)
    stacks: list[tuple[list[Frame], Array]] = []
    for _, members in sorted(layouts.items(), key=lambda item: (-len(item[1]), repr(item[0]))):
        steps = _pixel_steps(members[0])
        for stack, known in stacks[:_MOST_STACKS]:
            if stack[0].shape == members[0].shape and np.abs(known - steps).max() < _SAME_STEP_MM:
                stack.extend(members)
                break
        else:
            stacks.append((members, steps))
    usable = [(stack, steps) for stack, steps in stacks if len(stack) > 1]
    if len(usable) == 1:
        return usable[0]
    if len(stacks) == 1:
        raise refusal(Code.SINGLE_SLICE, "The series has a single slice. Send the whole series.")
    largest = max(len(stack) for stack, _ in stacks)
    raise refusal(
        Code.MIXED_GEOMETRY,
        f"The series mixes {len(stacks)} orientations, pixel spacings or matrix sizes (the "
        f"largest group has {largest} slices). Send the files of one reconstruction.",
    )


def _identity(frame: Frame) -> tuple[object, ...]:
    # Careless anonymisers give all files one UID, so the UID alone does not mark a duplicate.
    named_by = (tags.SOP_INSTANCE_UID, tags.INSTANCE_NUMBER, tags.ACQUISITION_NUMBER)
    return frame.number, frame.position_lps_mm, *map(frame.header.values.get, named_by)


def _pixel_steps(frame: Frame) -> Array:
    directions = np.reshape(frame.header.numbers(tags.ORIENTATION, 6) or [0.0] * 6, (2, 3))
    between_rows, between_columns = frame.header.numbers(tags.PIXEL_SPACING, 2) or (0, 0)
    if np.abs(directions).max() < 2 and min(between_rows, between_columns) > 0:
        steps: Array = directions * [[between_columns], [between_rows]]
        is_unit = np.allclose(np.linalg.norm(directions, axis=1), 1, atol=0.01)
        if is_unit and min(frame.shape) > 1 and is_sound(np.zeros(3), steps):
            return steps
    raise refusal(
        Code.INVALID_GEOMETRY,
        f"{frame.file.name!r} has no usable ImageOrientationPatient, PixelSpacing, Rows or "
        "Columns. Export the series again with its geometry.",
    )
