"""Puts a series together again after an anonymiser gave each slice a series UID of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.frames import Frame

_LEAST_SLICES = 3
_OFF_STEP = 0.1  # as a share of one step; positions are often rounded to a tenth of a millimetre


def scattered_stacks(series: Mapping[str, Sequence[Frame]]) -> list[list[str]]:
    """List the groups of one-slice series that make one stack, each as its sorted UIDs.

    Their slices must look alike and lie at even steps along one line, as those of two scans or
    two reconstructions would not.
    """
    alike = defaultdict(list)
    for uid, frames in series.items():
        if all(frame.position_lps_mm == frames[0].position_lps_mm for frame in frames):
            alike[_look(frames[0])].append(uid)
    return [
        sorted(uids)
        for uids in alike.values()
        if _lie_evenly({series[uid][0].position_lps_mm for uid in uids})
    ]


def _look(frame: Frame) -> tuple[object, ...]:
    header = frame.header
    layout = (header.numbers(tags.ORIENTATION, 6) or ()) + (
        header.numbers(tags.PIXEL_SPACING, 2) or ()
    )
    described = (tags.SERIES_DESCRIPTION, tags.SLICE_THICKNESS, tags.CONVOLUTION_KERNEL)
    return frame.shape, *(round(value, 3) for value in layout), *map(header.values.get, described)


def _lie_evenly(positions_lps_mm: set[tuple[float, ...]]) -> bool:
    """A missing slice is allowed for, so that it is refused for what it is, and where it counts."""
    points = np.array(list(positions_lps_mm))
    if len(points) < _LEAST_SLICES or np.abs(points).max() > 1e6:
        return False
    axis = np.ptp(points, axis=0).argmax()
    moves = np.diff(points[points[:, axis].argsort()], axis=0)
    step = np.median(moves, axis=0)
    if step[axis] < 0.01:
        return False
    counts = np.maximum((moves[:, axis] / step[axis]).round(), 1)
    misses = np.linalg.norm(moves - counts[:, None] * step, axis=1) / counts
    return bool(misses.max() <= _OFF_STEP * np.linalg.norm(step))
