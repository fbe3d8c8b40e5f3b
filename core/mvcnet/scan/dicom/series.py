"""Chooses the one stack of CT slices that a set of files holds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from mvcnet.errors import Code, MvcnetError, refusal
from mvcnet.geometry import Array, is_sound
from mvcnet.printing import counted
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.frames import Frame, Unreadable, read_contents, read_header
from mvcnet.scan.dicom.regrouping import scattered_stacks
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
        self._captures: dict[str, list[Frame]] = defaultdict(list)
        self._unreadable: list[Unreadable] = []
        self._others: dict[str, str] = {}
        self._joined_to: dict[str, str] = {}
        count = 0
        for file in files:
            count += self._add(file)
            limits.check_files(count)
        self._admit_captures()
        for first, *rest in scattered_stacks(self.series):
            for uid in rest:
                self.series[first] += self.series.pop(uid)
                self._joined_to[uid] = first

    def _add(self, file: ScanFile) -> int:
        header = None
        try:
            header = file.header or read_header(file)
            if header is None:
                return 0
            contents = read_contents(file, header)
        except MvcnetError as error:
            self._unreadable.append(Unreadable(file, error, header))
            return 0
        if contents.frames:
            found = self._captures if contents.is_capture else self.series
            found[contents.series_uid] += contents.frames
        else:
            self._others[contents.series_uid] = contents.kind
        return len(contents.frames)

    def _admit_captures(self) -> None:
        """Slices of another class count only where no CT image shows the same."""
        has_ct = bool(self._stack_uids())
        for uid, captures in self._captures.items():
            shown = {frame.position_lps_mm for frame in self.series.get(uid, ())}
            new = [frame for frame in captures if frame.position_lps_mm not in shown]
            is_needed = len(new) > 1 if shown else not has_ct
            if is_needed:
                self.series[uid] += new

    def _stack_uids(self) -> list[str]:
        uids = [uid for uid, frames in self.series.items() if len(frames) > 1]
        return sorted(uids, key=lambda uid: -len(self.series[uid]))

    def stacks(self) -> list[SeriesSummary]:
        """List the series with more than one slice, the largest first."""
        return [
            SeriesSummary(
                series_uid=uid[:64],
                description=self.series[uid][0].header.free_text(tags.SERIES_DESCRIPTION)[:64],
                slices=len(self.series[uid]),
            )
            for uid in self._stack_uids()
        ]

    def frames_of(self, series_uid: str) -> list[Frame]:
        """List the slices of a series that `choose` gave."""
        return self.series.get(series_uid) or self._captures[series_uid]

    def unreadable_in(self, series_uid: str) -> list[Unreadable]:
        """List the unreadable files that are not known to be of another series."""
        is_joined = series_uid in self._joined_to.values()
        return [
            found
            for found in self._unreadable
            if is_joined
            or not found.header
            or found.header.text(tags.SERIES_UID) in ("", series_uid)
        ]

    def choose(self, series_uid: str | None) -> str:
        """Give the UID of the series to read, or refuse with the reason why there is none."""
        if series_uid is not None:
            series_uid = self._joined_to.get(series_uid, series_uid)
            if series_uid in self.series or series_uid in self._captures:
                return series_uid
            kind = self._others.get(series_uid)
            if kind:
                raise refusal(Code.NOT_CT, f"That series is {kind}, not a stack of CT slices.")
            raise refusal(
                Code.SERIES_NOT_FOUND,
                f"No CT series has that series_uid. The files hold {_listed(self.stacks())}.",
            )
        uids = self._stack_uids()
        if len(uids) > 1:
            raise refusal(
                Code.AMBIGUOUS_SERIES,
                f"The files hold {len(uids)} CT series. Name one with series_uid: "
                f"{_listed(self.stacks())}.",
            )
        if uids or len(self.series) == 1:
            return (uids or list(self.series))[0]
        if self.series:
            raise refusal(
                Code.SINGLE_SLICE,
                f"Each of the {len(self.series)} slices has a series UID of its own, and they do "
                "not make one even stack. Export the series again with one SeriesInstanceUID.",
            )
        if self._unreadable:
            raise self._unreadable[0].error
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
    entries = [f"{s.series_uid} ({s.description!r}, {counted(s.slices, 'slice')})" for s in stacks]
    return "; ".join(entries[:_MOST_LISTED]) or "none"


def single_stack(frames: Sequence[Frame]) -> tuple[list[Frame], Array, list[Unreadable]]:
    """Find a series' distinct parallel frames, their pixel steps, and its unusable layouts.

    A lone image of another layout, such as a reformat's reference image, is left out.
    """
    layouts = defaultdict(list)
    for frame in {_identity(frame): frame for frame in frames}.values():
        layouts[tuple(map(frame.header.values.get, _LAYOUT))].append(frame)
    stacks: list[tuple[list[Frame], Array]] = []
    unreadable: list[Unreadable] = []
    for _, members in sorted(layouts.items(), key=lambda item: (-len(item[1]), repr(item[0]))):
        try:
            steps = _pixel_steps(members[0])
        except MvcnetError as error:
            unreadable.append(Unreadable(members[0].file, error, members[0].header))
            continue
        for stack, known in stacks[:_MOST_STACKS]:
            if stack[0].shape == members[0].shape and np.abs(known - steps).max() < _SAME_STEP_MM:
                stack.extend(members)
                break
        else:
            stacks.append((members, steps))
    usable = [(stack, steps) for stack, steps in stacks if len(stack) > 1]
    if len(usable) == 1:
        return *usable[0], unreadable
    if unreadable:
        raise unreadable[0].error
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
