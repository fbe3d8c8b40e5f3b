"""Tells from a file's first bytes that no lesion needs its pixels, so that they can be dropped."""

from collections.abc import Sequence
from typing import IO

import numpy as np

from mvcnet.errors import MvcnetError
from mvcnet.geometry import CubeSide
from mvcnet.scan import ScanFile
from mvcnet.scan.base import patient_center
from mvcnet.scan.dicom import elements as tags
from mvcnet.scan.dicom.elements import Elements
from mvcnet.scan.dicom.frames import MULTI_FRAME_CT, read_header
from mvcnet.scan.dicom.scan import MAX_STEP_MM
from mvcnet.scan.files import in_memory
from mvcnet.schema import Lesion

HEAD_BYTES = 1 << 15
# Slices of one stack may differ a little in orientation.
_SLACK_MM = 2.0


class Sieve:
    """Picks out the slices of an upload that lie near its lesions."""

    def __init__(self, lesions: Sequence[Lesion], side_mm: CubeSide) -> None:
        self._centers = [patient_center(lesion) for lesion in lesions]
        self._half_sides = [side_mm(lesion.diameter_mm) / 2 for lesion in lesions]
        self._ranges: dict[bytes, tuple[list[float], list[tuple[float, float]]]] = {}

    def read(self, name: str, head: bytes) -> tuple[Elements | None, bool]:
        """Give a file's header, if `head` holds it, and say whether its pixels may be needed."""
        try:
            header = read_header(in_memory(name, head))
        except MvcnetError:
            return None, True
        if header is None or header.end >= len(head):
            return None, True
        if header.text(tags.SOP_CLASS_UID) in MULTI_FRAME_CT:
            return header, True
        position = header.numbers(tags.POSITION, 3)
        orientation = header.values.get(tags.ORIENTATION, b"")
        if position is None or not self._knows(orientation, header):
            return header, True
        normal, ranges = self._ranges[orientation]
        depth = sum(a * b for a, b in zip(position, normal, strict=True))
        return header, any(low <= depth <= high for low, high in ranges)

    def _knows(self, orientation: bytes, header: Elements) -> bool:
        if orientation in self._ranges:
            return True
        cosines = header.numbers(tags.ORIENTATION, 6)
        if cosines is None or max(map(abs, cosines)) > 2 or any(c is None for c in self._centers):
            return False
        normal = np.cross(cosines[:3], cosines[3:])
        normal /= np.linalg.norm(normal) or 1
        # A lesion also needs the next slice beyond its cube, which lies at most one step away.
        reach = np.multiply(self._half_sides, np.abs(normal).sum()) + MAX_STEP_MM + _SLACK_MM
        depths = np.array(self._centers) @ normal
        ranges = list(zip(depths - reach, depths + reach, strict=True))
        self._ranges[orientation] = normal.tolist(), ranges
        return True


def without_pixels(name: str, size: int, header: Elements) -> ScanFile:
    """Stand in for a dropped file, of which only the header is left."""

    def unavailable() -> IO[bytes]:
        raise file.damaged("its geometry does not agree with the other slices'")

    file = ScanFile(name, size, unavailable, header=header)
    return file
